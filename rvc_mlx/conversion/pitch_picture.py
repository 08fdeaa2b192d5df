"""A pitch curve drawn over a piano roll."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rvc_mlx import storage
from rvc_mlx.config import FRAMES_PER_SECOND
from rvc_mlx.conversion.melody import A4_HZ, A4_NOTE, note_name, runs, semitones, time_stamp

PLOT_HEIGHT = 520
PLOT_WIDTHS = (1100, 6000)
LEFT, TOP, RIGHT, BOTTOM = 104, 16, 32, 36
PIXELS_PER_SECOND = 40
LABEL_HEIGHT, LABEL_WIDTH = 18, 90
TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800)
INK, GRID, BLACK_KEY, CURVE = "#333333", "#cfd4da", "#f0f2f5", "#1456c8"


class _Plot:
    def __init__(self, seconds: float, notes: range) -> None:
        self.seconds, self.notes = seconds, notes
        self.width = int(np.clip(seconds * PIXELS_PER_SECOND, *PLOT_WIDTHS))
        self.image = Image.new("RGB", (LEFT + self.width + RIGHT, TOP + PLOT_HEIGHT + BOTTOM), "white")
        self.pen = ImageDraw.Draw(self.image)
        self.font = ImageFont.load_default(13)

    def x(self, seconds: float) -> float:
        return LEFT + self.width * seconds / self.seconds

    def y(self, note: float) -> float:
        return TOP + PLOT_HEIGHT * (self.notes.stop - 0.5 - note) / len(self.notes)

    def draw_keys(self) -> None:
        roomy = PLOT_HEIGHT / len(self.notes) >= LABEL_HEIGHT
        for note in self.notes:
            name = note_name(note)
            if "#" in name:
                self.pen.rectangle(
                    (LEFT, self.y(note + 0.5), LEFT + self.width, self.y(note - 0.5)), BLACK_KEY
                )
            elif roomy or name[0] in "CEG":
                hz = A4_HZ * 2 ** ((note - A4_NOTE) / 12)
                self.pen.text((LEFT - 8, self.y(note)), f"{name}  {hz:.0f} Hz", INK, self.font, "rm")

    def draw_times(self) -> None:
        step = next(each for each in TICK_SECONDS if self.x(each) - LEFT >= LABEL_WIDTH)
        for tick in range(int(self.seconds / step) + 1):
            x = self.x(tick * step)
            self.pen.line((x, TOP, x, TOP + PLOT_HEIGHT), GRID)
            self.pen.text((x, TOP + PLOT_HEIGHT + 8), time_stamp(tick * step), INK, self.font, "mt")
        self.pen.rectangle((LEFT, TOP, LEFT + self.width, TOP + PLOT_HEIGHT), outline=GRID)

    def draw_curve(self, f0_hz: np.ndarray) -> None:
        for start, stop in runs(f0_hz > 0):
            notes = enumerate(semitones(f0_hz[start:stop]).tolist(), start)
            points = [(self.x(frame / FRAMES_PER_SECOND), self.y(note)) for frame, note in notes]
            self.pen.line([*points, points[-1]], CURVE, 2)


def write_pitch_picture(path: Path, f0_hz: np.ndarray) -> None:
    """Write a PNG of Hz per frame, with gaps where it is 0."""
    voiced = semitones(f0_hz[f0_hz > 0] if f0_hz.any() else np.array([110.0, 440.0]))
    notes = range(math.floor(voiced.min()) - 2, math.ceil(voiced.max()) + 3)
    plot = _Plot(len(f0_hz) / FRAMES_PER_SECOND, notes)
    plot.draw_keys()
    plot.draw_times()
    plot.draw_curve(f0_hz)
    with storage.atomic(path) as temporary:
        plot.image.save(temporary, "PNG")
