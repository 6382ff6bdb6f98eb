"""The configs of a sweep's jobs."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hydra.core.hydra_config import HydraConfig
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

_PLAIN_VALUE = re.compile(r"(?P<key>seed|pair)=(?:(?P<number>\d+)|'(?P<name>[^'\\$]*)')")


class Composer:
    """Composing takes longer than a small fit, so jobs that differ only in their seed or pair share one config.

    A shared config is right only until the next call. One that reads `${hydra:...}` or has callbacks is never shared.
    """

    def __init__(self, context: HydraContext, master: DictConfig) -> None:
        self.loader = context.config_loader
        self.master = master
        self._shared: dict[tuple[str, ...], DictConfig] = {}

    def config_of(self, overrides: Sequence[str], number: int) -> DictConfig:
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
            _number(config, number)
        else:
            self._shared[key] = config
        return config


def _number(config: DictConfig, number: int) -> None:
    """Fill in what Hydra's own launchers would."""
    with read_write(config.hydra), open_dict(config):
        config.hydra.job.id = number
        config.hydra.job.num = config.hydra.job.id
    with as_current_job(config), read_write(config.hydra), open_dict(config):
        folder = os.path.join(config.hydra.sweep.dir, str(config.hydra.sweep.subdir))
        config.hydra.runtime.output_dir = os.path.abspath(folder)


@contextmanager
def as_current_job(config: DictConfig) -> Iterator[None]:
    """`${hydra:...}` resolves against this config. A shared one has no number, and needs nothing."""
    holder = HydraConfig.instance()
    before = holder.cfg
    if not OmegaConf.is_missing(config.hydra.job, "num"):
        holder.set_config(config)
    try:
        yield
    finally:
        holder.cfg = before
