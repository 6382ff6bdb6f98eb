"""One display for a whole sweep, on standard error."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

if TYPE_CHECKING:
    from router_heads.training.jobs import Job

LINE_SECONDS = 30  # between lines, where standard error is a file


class SweepProgress:
    """Counts rows seen. A running fit is expected to stop when its patience runs out, a waiting one like the rest."""

    def __init__(self, jobs: Sequence["Job"], *, show: bool) -> None:
        self.jobs = {job.identity: job for job in jobs}
        self.epochs = dict.fromkeys(self.jobs, 0)
        self.expected: dict[object, int] = {}
        self.ended: list[int] = []
        self.console = Console(stderr=True, quiet=not show)
        columns = (TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
        self.bar = Progress(*columns, console=self.console, transient=True, disable=not self.console.is_terminal)
        self.task = self.bar.add_task(f"0/{len(jobs)} fits")
        self.started = time.monotonic()
        self.printed = self.started
        self.drawn = self.started

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self.console.is_terminal:
            self.bar.stop()

    def epoch(self, job: "Job", best_epoch: int) -> None:
        self.epochs[job.identity] += 1
        self.expected[job.identity] = best_epoch + job.fit.trainer.patience
        self._show()

    def end(self, *jobs: "Job") -> None:
        for job in jobs:
            self.epochs[job.identity] = max(1, self.epochs[job.identity])
            self.expected[job.identity] = self.epochs[job.identity]
            self.ended.append(self.epochs[job.identity])
        self._show()

    def _show(self) -> None:
        now = time.monotonic()
        if now - self.drawn < 0.2:
            return
        self.drawn = now
        done = 0.0
        total = 0.0
        usual = sum(self.ended) / max(1, len(self.ended))
        for key, job in self.jobs.items():
            trainer = job.fit.trainer
            done += job.rows * self.epochs[key]
            total += job.rows * min(trainer.max_epochs, self.expected.get(key, usual or 2 * trainer.patience))
        minutes, seconds = divmod(round((now - self.started) * (total - done) / done), 60)
        text = f"{len(self.ended)}/{len(self.jobs)} fits, about {minutes}:{seconds:02d} left"
        self.bar.update(self.task, completed=done, total=total, description=text)
        if not self.console.is_terminal and now - self.printed > LINE_SECONDS:
            self.printed = now
            self.console.print(text, highlight=False)
