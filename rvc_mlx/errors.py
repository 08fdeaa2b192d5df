"""The errors that users are meant to see."""


class RvcError(Exception):
    """A failure whose message names the cause and says what to do next."""


class ConfigError(RvcError):
    """A setting is unknown, out of range, or at odds with another."""


def explain(error: Exception) -> str:
    """Any failure as a message for the user."""
    if isinstance(error, RvcError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error}. Check the path, its permissions and the free disk space."
    if isinstance(error, MemoryError):
        return "Out of memory. Close other programs and try again."
    return (
        f"Unexpected {type(error).__name__}: {error}. This is a fault in rvc-mlx: "
        "run again with RVC_MLX_DEBUG=1 and report the traceback."
    )
