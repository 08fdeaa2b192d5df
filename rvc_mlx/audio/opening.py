"""Open a user's file with the FFmpeg libraries inside PyAV, or say why it can't be."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import av

from rvc_mlx.audio.headers import RepairedFile, find_repair
from rvc_mlx.errors import RvcError

# Left to itself FFmpeg also follows playlists, which name other files and network addresses.
CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dts,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,mxf,"
    "nistsphere,ogg,tta,w64,wav,wv"
)

# Before version 19, which Python 3.11 can't have, PyAV must be told to bear tags that are not UTF-8.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}


class NoSound(RvcError):
    """A sound container, such as a video, with no audio track."""


def not_audio(path: Path) -> RvcError:
    cause = "is not audio, or is too damaged to read" if path.stat().st_size else "is empty (0 bytes)"
    return RvcError(f"{path} {cause}. Copy or export it again.")


def file_url(path: Path) -> str:
    """Without the prefix FFmpeg reads "take:1.wav" as a protocol.

    A Python file object would avoid that too, but PyAV prints and drops the errors that one raises.
    """
    return f"file:{path}"


@contextmanager
def open_sound(path: Path) -> Iterator[tuple[av.container.InputContainer, av.AudioStream]]:
    """The file's container and its main audio track, recognised by content."""
    if not path.is_file():
        cause = "is not a file" if path.exists() else "does not exist"
        raise RvcError(f"{path} {cause}. Give the path of an audio file.")
    options = {"format_whitelist": CONTAINERS}
    try:
        repair = find_repair(path)
        with (
            RepairedFile(path, repair) if repair else nullcontext(file_url(path)) as file,
            av.open(file, "r", options=options, **_ANY_TAGS) as container,
        ):
            stream = container.streams.best("audio") or next(iter(container.streams.audio), None)
            if not isinstance(stream, av.AudioStream):
                raise NoSound(f"{path} has no audio track. Give a file with sound.")
            if stream.codec_context is None:
                raise RvcError(f"{path} uses an audio codec that can't be decoded. Export it as WAV or FLAC.")
            yield container, stream
    except PermissionError as error:
        raise RvcError(f"{path} can't be read: {error.strerror}. Check its permissions.") from error
    except (av.FFmpegError, OSError) as error:
        raise not_audio(path) from error


def decoder_for(path: Path, stream: av.AudioStream) -> av.AudioCodecContext:
    """The track's own, except for big-endian WAV, which FFmpeg takes for little-endian and turns to noise."""
    own = stream.codec_context
    with path.open("rb") as file:
        if file.read(4) != b"RIFX" or not own.name.endswith("le"):
            return own
    decoder = av.CodecContext.create(own.name.removesuffix("le") + "be", "r")
    assert isinstance(decoder, av.AudioCodecContext)
    decoder.sample_rate, decoder.layout = own.sample_rate, own.layout
    return decoder
