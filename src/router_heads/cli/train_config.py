"""From a composed `train.yaml` to typed settings."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from router_heads.cli.hydra_app import refuse_other_keys, text_of
from router_heads.errors import InputError
from router_heads.pairs.catalog import pair_of_pool, stored_folder
from router_heads.runs.settings import (
    Fit,
    HeadSettings,
    LoggerSettings,
    ObjectiveSettings,
    OptimizerSettings,
    TrainerSettings,
)
from router_heads.workflows.executors import Executor

log = logging.getLogger(__name__)

_SECTIONS = {"head", "optimizer", "trainer"}
_OPTIONAL = {"scheduler", "callbacks"}  # a user's own train.yaml may lack them
_MODELS = ("small", "large")  # and these
_KEYS = {"pair", "objective", "seed", "study", "output_dir", "force", "logger", "executor", "per_pair", *_SECTIONS}


@dataclass(frozen=True)
class Destination:
    """The settings that the fits of one call of `train` share."""

    study: str
    output_dir: str
    force: bool
    logger: LoggerSettings
    executor: Executor


@cache  # so that a sweep says it once
def _warn_of_misspelling(name: str, entries: tuple[str, ...]) -> None:
    """An entry may be for a folder that another job names, so only one that is nearly this pair's name is doubted."""
    for entry in get_close_matches(name, entries, cutoff=0.85):
        if stored_folder(entry) is None and pair_of_pool(entry) is None:
            log.warning("per_pair.%s does not apply to the pair %s. Is it misspelt?", entry, name)


def _with_pairs_own(values: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Apply `per_pair.<name>` wherever the command line has not set the key or its group."""
    name = Path(str(values["pair"])).name
    entries = {str(key): value for key, value in (values["per_pair"] or {}).items()}
    if name not in entries:
        _warn_of_misspelling(name, tuple(entries))
    own = entries.get(name) or {}
    if not isinstance(own, dict) or not all(isinstance(section, dict) for section in own.values()):
        raise InputError(f"per_pair.{name} must hold groups of settings, as in per_pair.{name}.optimizer.lr=0.01.")
    refuse_other_keys(own, _SECTIONS | _OPTIONAL, f"per_pair.{name}.")
    explicit = {override.partition("=")[0].lstrip("+~") for override in overrides}
    merged = dict(values)
    for section, settings in own.items():
        if section not in explicit:
            unset = {key: value for key, value in settings.items() if f"{section}.{key}" not in explicit}
            merged[section] = (values.get(section) or {}) | unset
    return merged


def read_job(values: dict[str, Any], overrides: Sequence[str]) -> tuple[Fit, Destination]:
    refuse_other_keys(values, {*_KEYS, *_OPTIONAL, *_MODELS})
    absent = _KEYS - values.keys()
    if absent:
        raise InputError(f"The settings lack {sorted(absent)}.")
    values = _with_pairs_own(values, overrides)
    if values["objective"].get("name") is None:
        raise InputError("The objective's YAML file needs a `name`.")
    if not isinstance(values["force"], bool):
        raise InputError(f"force must be true or false; got {values['force']!r}.")
    refuse_other_keys(values["executor"], {spec.name for spec in fields(Executor)}, "executor.")
    fit = Fit(
        text_of(values, "pair"),
        ObjectiveSettings.of(values["objective"]),
        values["seed"],
        HeadSettings.of(values["head"]),
        OptimizerSettings.of(values["optimizer"]),
        TrainerSettings.of(values["trainer"]),
        values.get("scheduler"),
        values.get("callbacks", ()),
        *(None if values.get(key) is None else text_of(values, key) for key in _MODELS),
    )
    logger = LoggerSettings.of(values["logger"])
    executor = Executor(**values["executor"])
    return fit, Destination(text_of(values, "study"), text_of(values, "output_dir"), values["force"], logger, executor)
