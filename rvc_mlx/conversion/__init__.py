"""Audio in one voice to audio in another."""

from rvc_mlx.conversion.converter import Converter

__all__ = ["Converter"]
