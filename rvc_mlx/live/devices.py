"""The sound devices that PortAudio offers, and choosing one by name."""

from dataclasses import dataclass
from typing import Any, Literal

from rvc_mlx.errors import RvcError

Side = Literal["input", "output"]
SIDES: tuple[Side, ...] = ("input", "output")


def portaudio() -> Any:
    """The sounddevice module."""
    try:
        import sounddevice
    except ImportError as error:
        raise RvcError("Live sound needs the live extra: pip install 'rvc-mlx[live]'") from error
    except OSError as error:
        raise RvcError(
            f"Live sound needs PortAudio ({error}). On Debian: apt install libportaudio2"
        ) from error
    return sounddevice


@dataclass(frozen=True)
class Device:
    number: int
    name: str
    sample_rate: int
    input_channels: int
    output_channels: int
    default_input: bool
    default_output: bool

    def channels(self, side: Side) -> int:
        return self.input_channels if side == "input" else self.output_channels

    def is_default(self, side: Side) -> bool:
        return self.default_input if side == "input" else self.default_output


def list_devices() -> list[Device]:
    sounddevice = portaudio()
    default_input, default_output = sounddevice.default.device
    return [
        Device(
            number,
            facts["name"],
            round(facts["default_samplerate"]),
            facts["max_input_channels"],
            facts["max_output_channels"],
            number == default_input,
            number == default_output,
        )
        for number, facts in enumerate(sounddevice.query_devices())
    ]


def choose_device(devices: list[Device], side: Side, wanted: str | None) -> Device:
    """`wanted` is a number, a name, or a part of only one name. None is the system's default."""
    usable = [device for device in devices if device.channels(side)]
    if not usable:
        raise RvcError(f"There is no {side} device. Connect one, or give --input and --output files.")
    if wanted is None:
        found = [device for device in usable if device.is_default(side)]
    elif wanted.isdecimal():
        found = [device for device in usable if device.number == int(wanted)]
    else:
        found = [device for device in usable if wanted.casefold() in device.name.casefold()]
        found = [device for device in found if len(device.name) == len(wanted)] or found
    if len(found) == 1:
        return found[0]
    if wanted is None:
        problem = f"The system has no default {side} device"
    else:
        problem = f"{'Several' if found else 'No'} {side} devices match {wanted!r}"
    choices = ", ".join(f"{device.number} ({device.name})" for device in found or usable)
    raise RvcError(f"{problem}. Give --{side}-device one of {choices}.")
