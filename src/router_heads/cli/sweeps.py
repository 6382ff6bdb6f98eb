"""The `train` command: one job, or a batch of a sweep's jobs with their configs."""

import logging
import math
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from router_heads.cli.hydra_app import CONFIG_ERRORS, as_dict, short_error
from router_heads.cli.train_config import Destination, read_job
from router_heads.data.catalog import pair_of_pool, stored_folder
from router_heads.errors import InputError
from router_heads.storage.text import printable
from router_heads.training.runs.settings import Fit

log = logging.getLogger(__name__)
# An override that can be applied to a composed config, without composing it again.
_PLAIN_VALUE = re.compile(r"(?P<key>seed|split_seed|pair)=(?:(?P<number>\d+)|'(?P<name>[^'\\$]*)')")


class Composer:
    """Composes the configs of a sweep's jobs. Jobs that differ only in their seeds or pair share one config.

    Composing takes longer than a small fit. A shared config is right only until the next call. One that reads
    `${hydra:...}` or has callbacks is never shared.
    """

    def __init__(self, context: HydraContext, master: DictConfig) -> None:
        self.loader = context.config_loader
        self.master = master
        self._shared: dict[tuple[str, ...], DictConfig] = {}

    def config_of(self, overrides: Sequence[str], number: int) -> DictConfig:
        """Return the config of job `number`: a shared one with this job's seeds and pair, or a newly composed one."""
        matches = {override: _PLAIN_VALUE.fullmatch(override) for override in overrides}
        key = tuple(match["key"] if match else override for override, match in matches.items())
        if key in self._shared:
            config = self._shared[key]
            for match in filter(None, matches.values()):
                config[match["key"]] = match["name"] if match["number"] is None else int(match["number"])
            return config
        config = self.loader.load_sweep_config(self.master, list(overrides))
        task = OmegaConf.masked_copy(config, [str(name) for name in config if name != "hydra"])
        if config.hydra.callbacks or re.search(r"\$\{\s*hydra[:.]", str(OmegaConf.to_container(task))):
            _set_job_number(config, number)
        else:
            self._shared[key] = config
        return config


def _set_job_number(config: DictConfig, number: int) -> None:
    """Set the job's id, number and output folder in its config, as Hydra's stock launchers would."""
    with read_write(config.hydra), open_dict(config):
        config.hydra.job.id = number
        config.hydra.job.num = config.hydra.job.id
    with _as_current_job(config), read_write(config.hydra), open_dict(config):
        folder = os.path.join(config.hydra.sweep.dir, str(config.hydra.sweep.subdir))
        config.hydra.runtime.output_dir = os.path.abspath(folder)


@contextmanager
def _as_current_job(config: DictConfig) -> Iterator[None]:
    """Make `${hydra:...}` resolve against this job's config. A shared config has no job number, and is skipped."""
    holder = HydraConfig.instance()
    previous = holder.cfg
    if not OmegaConf.is_missing(config.hydra.job, "num"):
        holder.set_config(config)
    try:
        yield
    finally:
        holder.cfg = previous


class JobFailedError(InputError):
    """The failure of one job of a sweep, with the job's name and the cause kept apart."""

    def __init__(self, job: str, cause: str) -> None:
        super().__init__(job, cause)
        self.job = job
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.job}: {self.cause}"


def raise_failures(returns: Sequence[JobReturn]) -> None:
    """Raise one `InputError` that lists every failed job by its cause, if any failed. Hydra reports only the first."""
    causes: dict[str, list[str]] = {}
    for job in returns:
        try:
            _ = job.return_value  # raises if the job failed
        except JobFailedError as error:
            causes.setdefault(error.cause, []).append(error.job)
        except Exception as error:
            causes.setdefault(str(error), []).append(" ".join(job.overrides or ()))
    if causes:
        blocks = ["".join(f"  {name}\n" for name in names) + f"    {message}" for message, names in causes.items()]
        raise InputError(f"{sum(map(len, causes.values()))} of {len(returns)} jobs failed:\n" + "\n".join(blocks))


def _next_steps(destination: Destination) -> str:
    """Return the lines that give the commands to evaluate the study, and to see it in W&B."""
    is_script = Path(sys.modules["__main__"].__dict__.get("__file__") or "").name == "train.py"
    evaluate = ["python", "evaluate.py"] if is_script else ["router-heads", "evaluate"]
    dashboard = ["router-heads", "dashboard", "--study", destination.study]
    if destination.study != "default":
        evaluate.append(f"study={destination.study}")
    if destination.output_dir != "outputs":
        evaluate.append(f"output_dir={destination.output_dir}")
        dashboard += ["--output-dir", destination.output_dir]
    lines = [f"Next: {shlex.join(evaluate)}"]
    if destination.logger.mode != "none":
        lines.append(f"To see it in W&B: {shlex.join(dashboard)}")
    return "\n".join(lines)


def _train(jobs: dict[int, tuple[Fit, Destination]], *, quiet: bool = False) -> dict[int, float | InputError]:
    """Train the jobs, and return by job number each one's validation Score25 or AIQ, or its failure.

    Jobs with the same destination go to one call of `train`, so that their fits can be grouped.
    """
    ends: dict[int, float | InputError] = {}
    while len(ends) < len(jobs):
        from router_heads.workflows.training import train

        destination = next(job_destination for number, (_, job_destination) in jobs.items() if number not in ends)
        numbers = [number for number, (_, job_destination) in jobs.items() if job_destination == destination]
        result = train([jobs[number][0] for number in numbers], **vars(destination))
        for number, score in zip(numbers, result.scores, strict=True):
            ends[number] = score if isinstance(score, float) else JobFailedError(score.fit, score.message)
        if (result.fitted or result.skipped) and not quiet:
            counts = f"{len(result.fitted)} fitted, {len(result.skipped)} skipped as already finished"
            print(
                printable(
                    f"{Path(destination.output_dir, destination.study)}: {counts}, {len(result.failures)} failed."
                )
            )
            print(printable(_next_steps(destination)))
    return ends


def _swept_pairs(hydra: Any) -> list[str]:
    """Return the pairs that the command line or the sweep's file names. A job's own config has only one of them."""
    lists = [argument.removeprefix("pair=") for argument in sys.argv if argument.startswith("pair=")]
    lists.append(str((hydra.sweeper.get("params") or {}).get("pair", "")))
    names = (name for text in lists for name in text.removeprefix("choice(").removesuffix(")").split(","))
    return [name.strip(" '\"") for name in names if name]


def run_job(config: DictConfig) -> float:
    """Train one job, and return its validation figure. Hydra calls this for a plain run, and from a stock launcher."""
    hydra = HydraConfig.get()
    outcome = _train({0: read_job(as_dict(config), list(hydra.overrides.task), _swept_pairs(hydra))})[0]
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _require_the_papers_pairs(master: DictConfig, jobs: Sequence[Sequence[str]]) -> None:
    """Refuse `sweep=paper` if none of its pairs exists, since one line says more than 400 failures would."""
    if master.hydra.runtime.choices.get("sweep") != "paper":
        return
    pairs = {
        override.removeprefix("pair=").strip("'") for job in jobs for override in job if override.startswith("pair=")
    }
    if pairs and not any(stored_folder(pair) or pair_of_pool(pair) for pair in pairs):
        raise InputError(
            "sweep=paper needs the paper's pairs, from `router-heads import --paper RELEASE`. sweep=bundled runs the "
            "same study on the bundled pairs."
        )


def _trial_figure(fit: Fit, score: float) -> str:
    """Return a trial's score with its name: AIQ for a pool's objective, and otherwise Score25."""
    from router_heads.training.jobs import define

    return f"validation {'AIQ' if define(fit.objective_settings).kind.routes_a_pool else 'Score25'} {score:.4f}"


def run_batch(
    context: HydraContext, master: DictConfig, jobs: Sequence[Sequence[str]], first_number: int
) -> list[JobReturn]:
    """Train a batch of a sweep's jobs together, and return Hydra's result for each.

    Each of `jobs` is a list of overrides, and they are numbered from `first_number`. A job that fails, even in its
    config, does not stop the others.
    """
    _require_the_papers_pairs(master, jobs)
    composer = Composer(context, master)
    swept = _swept_pairs(master.hydra)
    configs: dict[int, DictConfig] = {}
    ready: dict[int, tuple[Fit, Destination]] = {}
    ends: dict[int, float | InputError] = {}
    for number, overrides in enumerate(jobs, first_number):
        try:
            configs[number] = composer.config_of(overrides, number)
            with _as_current_job(configs[number]):
                ready[number] = read_job(as_dict(configs[number]), overrides, swept)
                context.callbacks.on_job_start(config=configs[number], task_function=run_job)
        except InputError as error:
            ends[number] = JobFailedError(" ".join(overrides), str(error))
        except CONFIG_ERRORS as error:
            ends[number] = JobFailedError(" ".join(overrides), str(short_error(error)))
    # Optuna's sweeper has a `direction`, and Nevergrad's has `optim`.
    is_search = "direction" in master.hydra.sweeper or "optim" in master.hydra.sweeper
    if first_number == 0 and "minimize" in str(master.hydra.sweeper.get("direction")):
        log.warning(
            "This search looks for the lowest score. To find the best score, set hydra.sweeper.direction=maximize."
        )
    if is_search:  # such a sweeper writes its result there
        Path(master.hydra.sweep.dir).mkdir(parents=True, exist_ok=True)
    same_model_jobs = [number for number, (fit, _) in ready.items() if fit.small is not None and fit.small == fit.large]
    if 0 < len(same_model_jobs) < len(ready) and not is_search:
        log.info("%d jobs are skipped, since they name the same model as both small and large.", len(same_model_jobs))
        ends |= dict.fromkeys(same_model_jobs, math.nan)
    ends |= _train({number: job for number, job in ready.items() if number not in ends}, quiet=is_search)
    returns = []
    for number, overrides in enumerate(jobs, first_number):
        outcome = ends[number]
        job = JobReturn(list(overrides), status=JobStatus.COMPLETED if isinstance(outcome, float) else JobStatus.FAILED)
        job.return_value = outcome
        if number in ready:
            context.callbacks.on_job_end(config=configs[number], job_return=job)
        if is_search:
            figure = _trial_figure(ready[number][0], outcome) if isinstance(outcome, float) else f"failed ({outcome})"
            print(printable(f"Trial {number}: {figure} with {' '.join(overrides)}"))
        returns.append(job)
    return returns
