"""One page about a training run, with everything inside it and no script."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

import numpy as np

from rvc_mlx import events, storage
from rvc_mlx.audio import Audio
from rvc_mlx.config import AudioConfig
from rvc_mlx.evaluation import drawing
from rvc_mlx.evaluation.judges import Judges
from rvc_mlx.evaluation.measures import MEASURES, Figure, written

POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class Comparison:
    """A recording, and what checkpoints made of it. All are at the voice's rate."""

    heading: str
    figures: Mapping[str, Figure]
    recording: tuple[str, Audio]
    """With its label."""
    semitones: float
    """By which the checkpoints were asked to shift it."""
    takes: Mapping[str, Audio]
    """By their labels."""


@dataclass(frozen=True)
class Report:
    name: str
    headline: str
    facts: Sequence[str]
    comparisons: Sequence[Comparison]
    curves: Mapping[str, Sequence[drawing.Curve]]
    """By their headings."""
    last_step: int
    best_step: int | None
    audio: AudioConfig


def _safe(text: str) -> str:
    return escape(events.printable(text))


def _figure_row(name: str, figure: Figure) -> str:
    def cell(text: str, note: str) -> str:
        return f"<td><b>{_safe(text)}</b><small>{_safe(note)}</small></td>"

    cells = [cell(MEASURES[name].title, MEASURES[name].meaning)]
    if figure.value is None:
        cells.append(f'<td colspan="3">{_safe(figure.words)}</td>')
    else:
        cells += [
            cell(written(name, figure.value), figure.words),
            cell(written(name, figure.floor), figure.floor_from),
            cell(written(name, figure.ceiling), figure.ceiling_from),
        ]
    return f"<tr>{''.join(cells)}</tr>"


def _table(figures: Mapping[str, Figure]) -> str:
    head = "<tr><th>Measure</th><th>This voice</th><th>Floor</th><th>Ceiling</th></tr>"
    rows = "".join(_figure_row(name, figure) for name, figure in figures.items())
    return f"<table>{head}{rows}</table>" if rows else ""


def _comparison(comparison: Comparison, config: AudioConfig, judges: Judges) -> str:
    label, recording = comparison.recording
    asked_hz = judges.hear(recording).shifted(comparison.semitones).f0_hz
    cards = []
    for title, audio in [(label, recording), *comparison.takes.items()]:
        got_hz = np.zeros(0) if audio is recording else judges.hear(audio).f0_hz
        overlay = "" if asked_hz is None or got_hz is None else drawing.pitch_overlay(asked_hz, got_hz)
        parts = drawing.player(audio) + drawing.spectrogram(audio, config) + overlay
        cards.append(f"<figure><figcaption><b>{_safe(title)}</b></figcaption>{parts}</figure>")
    shift = f", {comparison.semitones:+.1f} semitones from the source" if comparison.semitones else ""
    key = (
        f'<p>Under each spectrogram: <span class="asked">the melody asked for{shift}</span> '
        '<span class="first">the melody that came out</span></p>'
    )
    return (
        f"<h2>{_safe(comparison.heading)}</h2>{_table(comparison.figures)}"
        f'{key if asked_hz is not None else ""}<div class="cards">{"".join(cards)}</div>'
    )


def _curves(heading: str, curves: Sequence[drawing.Curve], report: Report) -> str:
    charts = "".join(drawing.chart(curve, report.last_step, report.best_step) for curve in curves)
    mark = ' <span class="mark">the best checkpoint</span>' if report.best_step else ""
    return (
        f'<h2>{_safe(heading)}</h2><p>By step.{mark}</p><div class="cards">{charts}</div>' if charts else ""
    )


def write_report(path: Path, report: Report, judges: Judges) -> None:
    """Of the `judges`, only the tracker listens; without one there are no pitch overlays."""
    body = [
        f"<h1>{_safe(report.name)}</h1>",
        f'<p class="headline">{_safe(report.headline)}</p>',
        *(f"<p>{_safe(fact)}</p>" for fact in report.facts),
        *(_comparison(each, report.audio, Judges(judges.tracker)) for each in report.comparisons),
        *(_curves(heading, curves, report) for heading, curves in report.curves.items()),
    ]
    head = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_safe(report.name)}: training report</title>",
        f"<style>{(storage.ASSETS / 'report.css').read_text()}</style>",
    ]
    storage.write_text(path, "\n".join([*head, "<body>", *body, "</body></html>\n"]))
