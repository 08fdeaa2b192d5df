"""Errors that have an HTTP status of their own. Any other RvcError is a 422."""

from rvc_mlx.errors import RvcError


class Refusal(RvcError):
    status: int


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class TooLarge(Refusal):
    status = 413


class Busy(Refusal):
    status = 503
