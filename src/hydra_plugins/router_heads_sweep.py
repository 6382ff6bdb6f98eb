"""The sweeper and launcher of router-heads. Hydra loads plugins only from this namespace, in every application."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.errors import HydraException
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class PatientSweeper(Sweeper):
    """A grid sweeper like Hydra's, which neither composes every job twice nor stops at the first failure."""

    def __init__(self, max_batch_size: int | None = None, params: dict[str, str] | None = None) -> None:
        self.max_batch_size = max_batch_size
        self.params = params or {}

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context = hydra_context
        self.config = config
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )

    def _grid(self, arguments: list[str]) -> list[list[str]]:
        """Return the overrides of each job: every combination of the values in `params` and on the command line."""
        assert self.hydra_context is not None
        parser = OverridesParser.create(config_loader=self.hydra_context.config_loader)
        axes: dict[str, list[str]] = {}
        for override in parser.parse_overrides([f"{key}={value}" for key, value in self.params.items()] + arguments):
            key = override.get_key_element()
            if not override.is_sweep_override():
                axes[key] = [f"{key}={override.get_value_element_as_str()}"]
            elif override.is_discrete_sweep():
                axes[key] = [f"{key}={value}" for value in override.sweep_string_iterator()]
            else:
                raise HydraException(f"{override.input_line} is no list of values. To search it, use sweep=optuna.")
        return [list(job) for job in product(*axes.values())]

    def sweep(self, arguments: list[str]) -> Any:
        """Launch the grid in batches and return every job's result. Failures are raised only after the last batch."""
        from router_heads.cli.sweeps import raise_failures

        assert self.launcher is not None
        jobs = self._grid(arguments)
        batch_size = self.max_batch_size if self.max_batch_size and self.max_batch_size > 0 else len(jobs)
        returns: list[JobReturn] = []
        for start in range(0, len(jobs), batch_size):
            returns += self.launcher.launch(jobs[start : start + batch_size], initial_job_idx=start)
        raise_failures(returns)
        return returns


class GroupingLauncher(Launcher):
    """Hands all jobs of a batch to one call of `train`, which groups them. Each returns its validation Score25."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context = hydra_context
        self.config = config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from router_heads.cli.sweeps import run_batch

        return run_batch(self.hydra_context, self.config, job_overrides, initial_job_idx)
