"""Turns a composed `train.yaml` into typed settings."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from router_heads.cli.hydra_app import refuse_other_keys, text_of
from router_heads.data.catalog import BUNDLED, IMPORTED, find_pair, pair_names, pair_of_pool, stored_folder
from router_heads.data.folds import PoolFold
from router_heads.errors import InputError, unknown
from router_heads.training.runs.settings import (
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
# A user's train.yaml may lack the keys of `_OPTIONAL`, `_MODELS` and `_SPLITTING`. It must have those of `_KEYS`.
_OPTIONAL = {"scheduler", "callbacks"}
_MODELS = ("small", "large")
_SPLITTING = ("split_seed", "hold_out")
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
def _warn(message: str) -> None:
    log.warning("%s", message)


def _entry_name(key: object) -> str:
    """Return the name of the pair that a key of `per_pair` means. A pool's pair may shorten its models' names."""
    pair = None if stored_folder(str(key)) else pair_of_pool(str(key))
    if isinstance(pair, PoolFold):
        raise InputError(f"per_pair.{key} names a fold. All folds share the settings of per_pair.{pair.pool.name}.")
    return pair.name if pair else Path(str(key)).name


def _job_entry_names(values: dict[str, Any]) -> list[str]:
    """Return the names of the `per_pair` entries for this job: its pair or pool, then the pair of its two models."""
    reference = str(values["pair"])
    models = [str(values[key]) for key in _MODELS if values.get(key) is not None]
    names = [Path(reference).name]
    with suppress(InputError):  # training says what is wrong with the models
        pair = find_pair(reference, *models) if len(models) == 2 else pair_of_pool(reference)
        names += [pair.name] if pair else []
    return list(dict.fromkeys(names))


def _refuse_unknown_entries(keys: Collection[object], reference: str, named: Collection[str]) -> None:
    """Refuse a key of `per_pair` that names no pair of this command, of `pairs/`, or beside this job's folder.

    If the job's pair is kept outside `pairs/`, there is only a warning, unless the key looks like its name misspelt.
    """
    name = Path(reference).name
    folder = stored_folder(reference)
    sibling_pairs = pair_names(folder.parent) if folder else []
    known = [name, *(Path(pair).name for pair in named), *sibling_pairs, *pair_names(IMPORTED), *pair_names(BUNDLED)]
    is_kept_elsewhere = folder is not None and folder.resolve().parent not in (IMPORTED.resolve(), BUNDLED.resolve())
    entries = [_entry_name(key) for key in keys]
    for key, entry in zip(keys, entries, strict=True):
        if entry in known or stored_folder(str(key)) or pair_of_pool(str(key)):
            continue
        # A user who keeps pairs in other folders may have this one in a folder that the command does not name.
        is_meant_for_this_job = name not in entries and get_close_matches(entry, [name])
        if not is_kept_elsewhere or is_meant_for_this_job:
            raise unknown("pair in per_pair,", key, dict.fromkeys(known))
        _warn(f"per_pair.{key} does nothing, since this command finds no pair of that name. Is it misspelt?")


def _with_per_pair_settings(values: dict[str, Any], overrides: Sequence[str], swept: Collection[str]) -> dict[str, Any]:
    """Return the values with `per_pair.<name>` applied, wherever the command line has not set the key or its group."""
    entries = values["per_pair"] or {}
    if not entries:
        return values
    if not isinstance(entries, dict):
        raise InputError("per_pair must hold pairs' names, as in +per_pair.my_pair.optimizer.lr=0.01.")
    entry_names = _job_entry_names(values)
    _refuse_unknown_entries(entries.keys(), str(values["pair"]), [*entry_names, *swept])
    for key, groups in entries.items():
        if not isinstance(groups or {}, dict) or not all(isinstance(group, dict) for group in (groups or {}).values()):
            raise InputError(f"per_pair.{key} must hold groups of settings, as in per_pair.{key}.optimizer.lr=0.01.")
        refuse_other_keys(groups or {}, _SECTIONS | _OPTIONAL, f"per_pair.{key}.")
    by_name = {_entry_name(key): groups or {} for key, groups in entries.items()}
    explicit = {override.partition("=")[0].lstrip("+~") for override in overrides}
    merged = dict(values)
    for name in entry_names:
        for section, settings in by_name.get(name, {}).items():
            if section not in explicit:
                unset = {key: value for key, value in settings.items() if f"{section}.{key}" not in explicit}
                merged[section] = (merged.get(section) or {}) | unset
    return merged


def _executor(settings: dict[str, Any]) -> Executor:
    """Return the executor that the config's group describes, and warn of keys that do nothing for its kind."""
    refuse_other_keys(settings, {spec.name for spec in fields(Executor)}, "executor.")
    executor = Executor(**settings)
    if executor.kind == "local" and executor.workers > 1:
        _warn("executor.workers does nothing in the local executor. For several processes, use executor=joblib.")
    if executor.kind in ("local", "joblib") and executor.parameters:
        _warn(f"executor.parameters are for Slurm, and do nothing in the {executor.kind} executor.")
    return executor


def read_job(values: dict[str, Any], overrides: Sequence[str], swept: Collection[str] = ()) -> tuple[Fit, Destination]:
    """Check one job's config, and return its fit and where its run goes.

    `overrides` win over `per_pair`. `swept` holds the pairs that the command or its sweep names, for which `per_pair`
    may have entries too.
    """
    refuse_other_keys(values, {*_KEYS, *_OPTIONAL, *_MODELS, *_SPLITTING})
    absent = _KEYS - values.keys()
    if absent:
        raise InputError(f"The settings lack {sorted(absent)}.")
    values = _with_per_pair_settings(values, overrides, swept)
    if values["objective"].get("name") is None:
        raise InputError("The objective's YAML file needs a `name`.")
    if not isinstance(values["force"], bool):
        raise InputError(f"force must be true or false; got {values['force']!r}.")
    small, large = (None if values.get(key) is None else text_of(values, key) for key in _MODELS)
    fit = Fit(
        text_of(values, "pair"),
        ObjectiveSettings.of(values["objective"]),
        values["seed"],
        HeadSettings.of(values["head"]),
        OptimizerSettings.of(values["optimizer"]),
        TrainerSettings.of(values["trainer"]),
        values.get("scheduler"),
        values.get("callbacks", ()),
        small,
        large,
        values.get("split_seed"),
        values.get("hold_out"),
    )
    logger = LoggerSettings.of(values["logger"])
    executor = _executor(values["executor"])
    return fit, Destination(text_of(values, "study"), text_of(values, "output_dir"), values["force"], logger, executor)
