"""rvc-mlx doctor"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rvc_mlx.cli.common import DEFAULTS, Common, Result

if TYPE_CHECKING:
    from rvc_mlx.checkup.selfcheck import Check

LABEL_WIDTH = 12


def machine_lines(facts: dict[str, Any]) -> list[str]:
    rows = {
        "Versions": ", ".join(f"{name} {number}" for name, number in facts["versions"].items()),
        "System": facts["system"],
        "Device": facts["device"],
        "Memory": f"{facts['memory_gb']} GB, of which training may use {facts['usable_memory_gb']}",
        "BLAS": facts["blas"],
    }
    return [f"{label:{LABEL_WIDTH}}{text}" for label, text in rows.items()]


def _file_lines(files: dict[str, Path | None]) -> list[str]:
    found = [f"  {name}: {path}" for name, path in files.items() if path]
    absent = [name for name, path in files.items() if not path]
    named = [name for name in absent if "/" not in name]
    if bases := len(absent) - len(named):
        named.append(f"{bases} of RVC's base files")
    lines = [f"{'Pretrained':{LABEL_WIDTH}}{len(found)} of {len(files)} known files are here", *found]
    return lines + ([f"  Downloaded when first needed: {', '.join(named)}"] if named else [])


def _check_lines(checks: list["Check"]) -> list[str]:
    lines, width = [], max(len(check.operation) for check in checks)
    for comparison in dict.fromkeys(check.comparison for check in checks):
        lines += ["", f"Self-check, {comparison}: the largest relative error of outputs and gradients"]
        for check in (check for check in checks if check.comparison == comparison):
            error = "" if check.error is None else f"{check.error:.0e}"
            lines.append(f"  {'FAILED' if check.faults else 'ok':6}  {check.operation:{width}}  {error}")
    return lines


def command(*, common: Common = DEFAULTS) -> Result:
    """Describe this machine, and check that it computes correctly.

    Compares every kind of convolution, the STFT and a small training step, outputs and gradients,
    between the GPU and the CPU, and between the CPU and NumPy. Nothing is downloaded.
    """
    from rvc_mlx.checkup.facts import machine_facts, pretrained_files
    from rvc_mlx.checkup.selfcheck import self_check

    files, facts, checks = pretrained_files(common.open_workspace()), machine_facts(), self_check()
    lines = [*machine_lines(facts), *_file_lines(files), *_check_lines(checks)]
    fields = facts | {"pretrained": files, "checks": [asdict(check) for check in checks]}
    failed = [f"{c.operation} ({c.comparison}): {'; '.join(c.faults)}" for c in checks if c.faults]
    if not failed:
        return Result("\n".join([*lines, "", f"All {len(checks)} checks passed."]), fields)
    remedy = "Don't trust results from this machine. Update rvc-mlx and MLX; if it still fails, report this."
    error = "\n  ".join([f"{len(failed)} of {len(checks)} checks failed:", *failed])
    return Result("\n".join(lines), fields, f"{error}\n{remedy}")
