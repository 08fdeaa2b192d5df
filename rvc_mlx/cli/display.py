"""Draw events on stderr: a live bar on a terminal, occasional plain lines in a log."""

import time
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from rvc_mlx.events import Notice, Progress, printable

LOG_INTERVAL_SECONDS = 10
_LOOKS = {"info": ("", ""), "warning": ("Warning: ", "yellow"), "fallback": ("FALLBACK: ", "bold yellow")}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit. Ctrl-C also ends the `tee` that reads us, and training has yet to save."""
        self.quiet = True


class Display:
    def __init__(self) -> None:
        self.notices: list[Notice] = []
        self._console = _Console(stderr=True, soft_wrap=True)
        self._live = Live(console=self._console, transient=True, auto_refresh=False, redirect_stdout=False)
        self._starts: dict[str, tuple[float, float]] = {}
        self._logged_at = 0.0

    def __call__(self, event: Notice | Progress) -> None:
        try:
            if isinstance(event, Progress):
                self._progress(event)
            else:
                self._notice(event)
        except OSError:  # The terminal was closed, or the log's disk is full.
            self._console.quiet = True

    def _notice(self, event: Notice) -> None:
        if event.level != "info":
            self.notices.append(event)
        label, style = _LOOKS[event.level]
        self._console.print(Text(label + printable(event.text), style=style))

    def texts(self, level: str) -> list[str]:
        return list(dict.fromkeys(notice.text for notice in self.notices if notice.level == level))

    def close(self) -> None:
        self._live.stop()

    def _describe(self, event: Progress, now: float) -> str:
        if event.stage not in self._starts or event.done < self._starts[event.stage][1]:
            self._starts[event.stage] = (now, event.done)
        started, done_then = self._starts[event.stage]
        parts = [f"{event.stage} {event.done:.0f}" + (f"/{event.total:.0f}" if event.total else "")]
        if event.total and done_then < event.done < event.total:
            left = (now - started) / (event.done - done_then) * (event.total - event.done)
            parts.append(f"ETA {timedelta(seconds=round(left))}")
        return printable("  ".join([*parts, event.detail]).rstrip())

    def _progress(self, event: Progress) -> None:
        now = time.monotonic()
        line = Text(self._describe(event, now))
        if self._console.is_terminal:
            row = Table.grid(padding=(0, 1))
            row.add_row(ProgressBar(event.total, event.done, width=20), line)
            self._live.start()
            self._live.update(row, refresh=True)
        elif now - self._logged_at >= LOG_INTERVAL_SECONDS or event.done == event.total:
            self._logged_at = now
            self._console.print(line)
