"""The command line: one module per command, each with a `command` function that returns a Result."""

from rvc_mlx.cli.shell import main

__all__ = ["main"]
