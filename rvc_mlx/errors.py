"""The errors that users are meant to see."""


class RvcError(Exception):
    """A failure whose message names the cause and says what to do next."""


class ConfigError(RvcError):
    """A setting is unknown, out of range, or at odds with another."""
