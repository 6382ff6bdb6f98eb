"""The `train` command: one job, or all jobs of a sweep."""

import re
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn
from omegaconf import DictConfig

from router_heads.cli.hydra_app import CONFIG_ERRORS, as_dict, short
from router_heads.cli.train_config import Destination, read_job
from router_heads.errors import InputError
from router_heads.runs.settings import Fit
from router_heads.storage.text import printable

Failures = list[tuple[str, str]]


def _raise_for(failures: Failures, jobs: int) -> None:
    """List every failure, those with the same cause together."""
    causes: dict[str, list[str]] = {}
    for job, message in failures:
        causes.setdefault(message, []).append(job)
    if causes:
        blocks = ["".join(f"  {name}\n" for name in names) + f"    {message}" for message, names in causes.items()]
        raise InputError(f"{len(failures)} of {jobs} jobs failed:\n" + "\n".join(blocks))


def _next_steps(to: Destination) -> str:
    script = Path(sys.modules["__main__"].__dict__.get("__file__") or "").name == "train.py"
    evaluate = ["python", "evaluate.py"] if script else ["router-heads", "evaluate"]
    dashboard = ["router-heads", "dashboard", "--study", to.study]
    if to.study != "default":
        evaluate.append(f"study={to.study}")
    if to.output_dir != "outputs":
        evaluate.append(f"output_dir={to.output_dir}")
        dashboard += ["--output-dir", to.output_dir]
    lines = [f"Next: {shlex.join(evaluate)}", f"To see it in W&B: {shlex.join(dashboard)}"]
    return "\n".join(lines[: 1 if to.logger.mode == "none" else 2])


def _train(jobs: Sequence[tuple[Fit, Destination]]) -> Failures:
    failures: Failures = []
    while jobs:
        from router_heads.workflows.training import train

        to = jobs[0][1]
        result = train([fit for fit, other in jobs if other == to], **vars(to))
        jobs = [job for job in jobs if job[1] != to]
        failures += [(failure.fit, failure.message) for failure in result.failures]
        if result.fitted or result.skipped:
            counts = f"{len(result.fitted)} fitted, {len(result.skipped)} skipped as already finished"
            print(printable(f"{Path(to.output_dir, to.study)}: {counts}, {len(result.failures)} failed."))
            print(printable(_next_steps(to)))
    return failures


def run_job(config: DictConfig) -> None:
    """Hydra's task function: a plain run, or one job of a stock launcher."""
    for job, message in _train([read_job(as_dict(config), list(HydraConfig.get().overrides.task))]):
        raise InputError(f"{job}: {message}")


def run_sweep(jobs: Sequence[Sequence[str]], compose: Callable[[list[str]], DictConfig]) -> None:
    composed: dict[tuple[str, ...], DictConfig] = {}
    ready, failures = [], []
    for overrides in jobs:
        # Composing takes longer than a small fit, so jobs that differ only in these plain values share one.
        plain = [m for o in overrides if (m := re.fullmatch(r"(seed)=(\d+)|(pair)='([^'\\$]*)'", o))]
        rest = tuple(o for o in overrides if o not in [match[0] for match in plain])
        key = (*rest, *(match[1] or match[3] for match in plain))
        try:
            if key not in composed:
                composed[key] = compose(list(rest))
            config = composed[key]
            for match in plain:
                config[match[1] or match[3]] = int(match[2]) if match[1] else match[4]
            ready.append(read_job(as_dict(config), overrides))
        except InputError as error:
            failures.append((" ".join(overrides), str(error)))
        except CONFIG_ERRORS as error:
            failures.append((" ".join(overrides), str(short(error))))
    _raise_for(failures + _train(ready), len(jobs))


def report_jobs(returns: Sequence[JobReturn]) -> None:
    """For stock launchers, of whose failures Hydra would report only the first."""
    failures = []
    for job in returns:
        try:
            _ = job.return_value
        except Exception as error:
            failures.append((" ".join(job.overrides or ()), str(error)))
    _raise_for(failures, len(returns))
