"""How a stream cuts time into blocks, and the shortest block that a machine sustains."""

from collections.abc import Callable
from dataclasses import dataclass

from rvc_mlx import events
from rvc_mlx.config import FRAMES_PER_SECOND
from rvc_mlx.config.live import LOOKAHEAD_MS, MAX_BLOCK_MS, STEP_MS, StreamOptions

FRAME_MS = 1000 // FRAMES_PER_SECOND
LONGEST_OVERLAP_FRAMES = 4
BLOCKS_MS = (40, 60, 80, 100, 120, 160, 200, 240, 300, 360, 440, 520, 640, 800, 1000, 1400, MAX_BLOCK_MS)
MAX_LOAD = 0.7  # The rest is for blocks that are slower than most, and for other programs.
FASTER = "Close other programs, give --f0 swiftf0 or --index-rate 0, or use a lighter voice."


@dataclass(frozen=True)
class Timing:
    """All in frames of 10 ms. `block` and `lookahead` are even."""

    block: int
    lookahead: int
    context: int = 80
    """What the synthesizer hears before a block. The content encoder has a longer memory of its own."""
    search: int = 1
    """How far a block may be moved to line up with the one before."""

    @classmethod
    def of(cls, block_ms: float, options: StreamOptions) -> "Timing":
        lookahead_ms = options.lookahead_ms or min(options.block_ms or LOOKAHEAD_MS, LOOKAHEAD_MS)
        block, lookahead = (round(ms / STEP_MS) * STEP_MS // FRAME_MS for ms in (block_ms, lookahead_ms))
        return cls(block, lookahead)

    @property
    def overlap(self) -> int:
        """The crossfade. It and the search lie within the look-ahead, so they add no delay."""
        return min(self.block // 2, self.lookahead // 2, LONGEST_OVERLAP_FRAMES)

    @property
    def window(self) -> int:
        return self.context + self.block + self.lookahead


def choose_timing(options: StreamOptions, seconds_per_block: Callable[[Timing], float]) -> Timing:
    """The shortest block that is computed within `MAX_LOAD` of its length, unless `options` give one."""
    if options.block_ms:
        timing = Timing.of(options.block_ms, options)
        seconds_per_block(timing)  # As a warm-up.
        return timing
    loads: dict[int, float] = {}
    cost_ms = 0.0
    for block_ms in BLOCKS_MS:
        # A longer block costs no less than a shorter one did. The longest is still tried, as the fixed
        # cost weighs least on it, and it may be the only one that is faster than real time.
        if cost_ms > MAX_LOAD * block_ms and block_ms < MAX_BLOCK_MS:
            continue
        cost_ms = 1000 * seconds_per_block(Timing.of(block_ms, options))
        loads[block_ms] = cost_ms / block_ms
        if loads[block_ms] <= MAX_LOAD:
            return Timing.of(block_ms, options)
    best = min(loads, key=loads.__getitem__)
    events.warn(
        f"This machine may not keep up with this voice live: at best, a block of {best} ms took "
        f"{loads[best] * best:.0f} ms. {FASTER}"
    )
    return Timing.of(best, options)
