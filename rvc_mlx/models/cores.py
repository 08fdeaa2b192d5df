"""Spread a long input over the processor's cores, since MLX's CPU backend threads only matrix products."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import mlx.core as mx
from threadpoolctl import ThreadpoolController

from rvc_mlx.models import conv

# Each share reads all of a layer's weights, so it must not be small. A large one is slow to allocate.
LEAST_ROWS, MOST_ROWS = 200, 800

Item = TypeVar("Item")
Result = TypeVar("Result")

_one_at_a_time = threading.Lock()  # BLAS has one count of threads for the whole process.
_of_this_thread = threading.local()


class _Streams:
    """Dies with its thread. MLX's own cleaning up comes later, and aborts a Python that is exiting."""

    def __del__(self) -> None:
        mx.clear_streams()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def count() -> int:
    """As many cores as BLAS may use, which is how a user limits them."""
    return min((library.num_threads for library in _blas().lib_controllers), default=1)


@cache
def _workers() -> ThreadPoolExecutor:
    """Kept, because each new thread would trace the compiled functions again."""
    return ThreadPoolExecutor(count(), initializer=lambda: setattr(_of_this_thread, "streams", _Streams()))


def shares(rows: int) -> list[slice]:
    """Equal runs of rows, as many for each core. On Metal, or if there are few rows, there is one run."""
    if conv.uses_builtin_kernels() or rows < 2 * LEAST_ROWS or rows < count() * LEAST_ROWS:
        return [slice(0, rows)]
    runs = count() * math.ceil(rows / (count() * MOST_ROWS))
    return [slice(rows * run // runs, rows * (run + 1) // runs) for run in range(runs)]


def each(work: Callable[[Item], Result], items: Sequence[Item], *, reads: Any) -> list[Result]:
    """`map`, on all cores if there is an item for each. `reads` holds the other arrays that `work` uses."""
    spreads = not conv.uses_builtin_kernels() and len(items) > 1 and 1 < count() <= len(items)
    if not (spreads and threading.main_thread().is_alive()):  # Python closes every pool when that ends.
        return list(map(work, items))

    def evaluated(item: Item) -> Result:
        result = work(item)
        mx.eval(result)
        return result

    mx.eval(items, reads)  # Only the thread that built a graph can evaluate it.
    with _one_at_a_time, _blas().limit(limits=1):
        return list(_workers().map(evaluated, items))
