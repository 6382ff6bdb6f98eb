"""Where groups of fits run: in this process, in several on this machine, or on Slurm."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

from router_heads.errors import InputError, needs_extra, unknown

Task = TypeVar("Task")
Result = TypeVar("Result")
KINDS = ("local", "joblib", "slurm", "submitit_local")


@dataclass(frozen=True)
class Executor:
    """Where a sweep's fits run.

    Args:
        kind: `local` for this process, `joblib` for several processes, `slurm` for a cluster, or `submitit_local` to
            run submitit's jobs on this machine.
        workers: How many processes or jobs run at once.
        parameters: Arguments for submitit's `update_parameters`, such as `slurm_partition`.
    """

    kind: str = "local"
    workers: int = 1
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise unknown("executor.kind", self.kind, KINDS)
        if not isinstance(self.workers, Integral) or self.workers < 1:
            raise InputError(f"executor.workers must be a whole number, 1 or more; got {self.workers!r}.")

    def map(
        self, work: Callable[[Task], Result], tasks: Sequence[Task], folder: Path
    ) -> Iterator[tuple[int, Result | Exception]]:
        """Yield each task's position and result, as workers finish. A worker that dies gives an exception."""
        return (self._joblib if self.kind == "joblib" else self._submitit)(work, tasks, folder)

    def _joblib(self, work: Any, tasks: Sequence[Any], folder: Path) -> Iterator[tuple[int, Any]]:
        """Run the tasks in processes on this machine. If joblib raises, each unfinished task gets that exception."""
        from joblib import Parallel, delayed

        waiting = set(range(len(tasks)))
        pool = Parallel(self.workers, return_as="generator_unordered")
        try:
            for index, result in pool(delayed(_numbered)(work, *task) for task in enumerate(tasks)):
                waiting.remove(index)
                yield index, result
        except Exception as error:
            yield from ((index, error) for index in waiting)

    def _submitit(self, work: Any, tasks: Sequence[Any], folder: Path) -> Iterator[tuple[int, Any]]:
        """Run the tasks as a job array that logs to `folder`. Jobs that are unfinished on leaving are cancelled."""
        try:
            import submitit
        except ImportError:
            raise InputError(needs_extra("This executor", "slurm")) from None
        try:
            cluster = submitit.AutoExecutor(folder / "%j", cluster="slurm" if self.kind == "slurm" else "local")
            cluster.update_parameters(**{"slurm_array_parallelism": self.workers, **self.parameters})
            waiting = dict(enumerate(cluster.map_array(work, tasks)))
        except (RuntimeError, NameError, submitit.core.utils.FailedJobError) as error:
            raise InputError(f"The jobs could not be submitted: {error}") from None
        try:
            while waiting:
                for index in [index for index, job in waiting.items() if job.done()]:
                    try:
                        result = waiting.pop(index).result()
                    except Exception as error:
                        result = InputError(f"Its worker failed; see the logs in {folder}. {str(error)[:200]}")
                    yield index, result
                time.sleep(0.5)
        finally:
            for job in waiting.values():
                with suppress(Exception):
                    job.cancel()


def _numbered(work: Callable[[Task], Result], index: int, task: Task) -> tuple[int, Result]:
    """Return a task's position with its result, since joblib yields results in the order in which they finish."""
    return index, work(task)
