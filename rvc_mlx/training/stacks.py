"""A network's tensors in fewer arrays, so that watching them all takes fewer kernels.

Two thirds of the tensors are biases and gains, and a kernel costs Metal more to launch than to run on one.
"""

from collections import defaultdict
from collections.abc import Callable

import mlx.core as mx

SMALL_VALUES = 4096


class Stacks:
    """Small tensors of one shape are stacked. A large one is a stack of one, which takes no copy."""

    def __init__(self, tree: dict[str, mx.array]) -> None:
        members: dict[object, list[str]] = defaultdict(list)
        for path, x in tree.items():
            members[x.shape if x.size <= SMALL_VALUES else path].append(path)
        self._paths, self._members = list(tree), list(members.values())
        self.arrays = [mx.stack([tree[path] for path in paths]) for paths in self._members]

    def unstack(self, arrays: list[mx.array]) -> dict[str, mx.array]:
        """Name the rows of arrays that are stacked as ours are."""
        rows = {
            path: row.squeeze(0)
            for paths, array in zip(self._members, arrays, strict=True)
            for path, row in zip(paths, mx.split(array, len(paths)), strict=True)
        }
        return {path: rows[path] for path in self._paths}

    def reduce_each(self, reduce: Callable[..., mx.array], arrays: list[mx.array]) -> mx.array:
        """One number for each tensor, in the tree's order."""

        def by_row(stack: mx.array) -> mx.array:
            # A large tensor in two stages, which on the CPU is several times quicker and rounds less.
            stack = reduce(stack, axis=1) if stack.size > SMALL_VALUES * len(stack) else stack
            return reduce(stack.reshape(len(stack), -1), axis=1)

        place = {path: row for row, path in enumerate(path for paths in self._members for path in paths)}
        return mx.concatenate(list(map(by_row, arrays)))[mx.array([place[path] for path in self._paths])]
