"""A prepared dataset to a voice."""

from rvc_mlx.training.session import train

__all__ = ["train"]
