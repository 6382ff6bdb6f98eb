"""The sweeper and launcher of router-heads. Hydra loads plugins only from this namespace, in every application."""

from collections.abc import Sequence
from typing import Any

from hydra._internal.core_plugins.basic_launcher import BasicLauncher
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import JobReturn


class PatientSweeper(BasicSweeper):
    """Hydra's grid, without composing every job twice and without stopping at the first failure."""

    def sweep(self, arguments: list[str]) -> Any:
        from router_heads.cli.sweeps import report_jobs

        assert self.hydra_context is not None
        assert self.launcher is not None
        parser = OverridesParser.create(config_loader=self.hydra_context.config_loader)
        (jobs,) = self.split_arguments(parser.parse_overrides(self._parse_config() + arguments), None)
        report_jobs(self.launcher.launch(jobs, initial_job_idx=0))


class GroupingLauncher(BasicLauncher):
    """Hands all jobs of a sweep to one call of `train`, which groups them."""

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        from router_heads.cli.sweeps import run_sweep

        assert self.hydra_context is not None
        assert self.config is not None
        loader, master = self.hydra_context.config_loader, self.config
        run_sweep(job_overrides, lambda overrides: loader.load_sweep_config(master, overrides))
        return []
