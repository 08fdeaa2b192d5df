"""rvc-mlx demo"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from rvc_mlx import events
from rvc_mlx.cli.common import DEFAULTS, Common, Result
from rvc_mlx.config import ConvertOptions
from rvc_mlx.errors import RvcError
from rvc_mlx.storage import ASSETS, Workspace

SAMPLE = ASSETS / "demo_sample"
NAME, CONFIG = "demo", "small.yaml"
STEPS = 800
EXPECT = (
    "Expect the source's rhythm in a rough, buzzy voice, with many words unclear. This is a miniature "
    "network trained from scratch on two minutes of speech: it shows that the three steps work, not how "
    "good a voice can be. For that, preprocess ten minutes of your own and train with --config 40k.yaml."
)


def _convert(voice_path: Path, workspace: Workspace) -> dict[str, Path]:
    """Write the three files to listen to, as WAV, which every player opens."""
    from rvc_mlx.audio import Audio
    from rvc_mlx.conversion.batch import Job
    from rvc_mlx.conversion.files import convert_files
    from rvc_mlx.voice import Voice

    paths = {kind: workspace.root / f"{kind}.wav" for kind in ("source", "target", "converted")}
    Audio.load(SAMPLE / "source.opus").save(paths["source"])
    Audio.load(SAMPLE / "recordings" / "sentences.opus").save(paths["target"])
    jobs, options = [Job(paths["source"], paths["converted"])], ConvertOptions(pitch="auto", f0="swiftf0")
    report = convert_files(jobs, Voice.load(voice_path), options, workspace, bit_depth=16, overwrite=True)
    if report.failed:
        raise RvcError(report.failed[0].error)
    return paths


def command(
    *,
    max_steps: Annotated[int, Parameter(validator=validators.Number(gte=1))] = STEPS,
    common: Common = DEFAULTS,
) -> Result:
    """Try it all on a bundled sample: preprocess, train a small voice, and convert a clip.

    Works in demo/ under the workspace, and takes some minutes. The first run downloads the
    wav2vec2 encoder (378 MB).

    Parameters
    ----------
    max_steps
        Train up to this step. Run it again with more to continue.
    """
    from rvc_mlx.dataset.preparing import prepare
    from rvc_mlx.training import train

    outer = common.open_workspace()
    workspace = Workspace(outer.root / NAME, outer.pretrained or outer.pretrained_folders[0])
    events.info("Step 1 of 3: preparing the sample.")
    prepare(SAMPLE / "recordings", workspace, NAME, CONFIG, {"f0": "swiftf0"}, by_speaker=False)
    events.info(f"Step 2 of 3: training up to step {max_steps}.")
    voice_path = train(CONFIG, name=NAME, workspace=workspace.root, max_steps=max_steps)
    events.info("Step 3 of 3: converting a clip of another speaker.")
    paths = _convert(voice_path, workspace)
    summary = (
        f"Listen to:\n  {paths['source']}  the speaker to convert\n  {paths['target']}  the voice that was "
        f"learnt\n  {paths['converted']}  the first in the voice of the second\n{EXPECT}"
    )
    return Result(summary, {"voice": voice_path, **paths})
