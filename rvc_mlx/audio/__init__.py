"""Sound as NumPy: decoding, resampling, filtering and writing, each a block at a time."""

from rvc_mlx.audio.clip import Audio
from rvc_mlx.audio.decoding import AudioFacts, AudioReader
from rvc_mlx.audio.encoding import check_writable_format, write_audio
from rvc_mlx.audio.filters import high_pass, high_pass_zero_phase
from rvc_mlx.audio.folders import FolderContents, find_audio
from rvc_mlx.audio.resampling import fit_length, resample, resample_blocks, resampled_length
from rvc_mlx.audio.spool import Spool

__all__ = [
    "Audio",
    "AudioFacts",
    "AudioReader",
    "FolderContents",
    "Spool",
    "check_writable_format",
    "find_audio",
    "fit_length",
    "high_pass",
    "high_pass_zero_phase",
    "resample",
    "resample_blocks",
    "resampled_length",
    "write_audio",
]
