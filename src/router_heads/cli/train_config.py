"""From a composed `train.yaml` to typed settings."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from router_heads.cli.hydra_app import refuse_other_keys, text_of
from router_heads.errors import InputError
from router_heads.runs.settings import (
    Fit,
    HeadSettings,
    LoggerSettings,
    ObjectiveSettings,
    OptimizerSettings,
    TrainerSettings,
)
from router_heads.workflows.executors import Executor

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


def _with_pairs_own(values: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Apply `per_pair.<name>` wherever the command line has not set the key or its group."""
    explicit = {override.partition("=")[0].lstrip("+~") for override in overrides}
    name = Path(str(values["pair"])).name
    own = {str(key): value for key, value in (values["per_pair"] or {}).items()}.get(name) or {}
    if not isinstance(own, dict) or not all(isinstance(section, dict) for section in own.values()):
        raise InputError(f"per_pair.{name} must hold groups of settings, as in per_pair.{name}.optimizer.lr=0.01.")
    refuse_other_keys(own, _SECTIONS | _OPTIONAL, f"per_pair.{name}.")
    return values | {
        section: (values.get(section) or {}) | {k: v for k, v in settings.items() if f"{section}.{k}" not in explicit}
        for section, settings in own.items()
        if section not in explicit
    }


def read_job(values: dict[str, Any], overrides: Sequence[str]) -> tuple[Fit, Destination]:
    refuse_other_keys(values, {*_KEYS, *_OPTIONAL, *_MODELS})
    if absent := _KEYS - values.keys():
        raise InputError(f"The settings lack {sorted(absent)}.")
    values = _with_pairs_own(values, overrides)
    objective = dict(values["objective"])
    if objective.get("name") is None:
        raise InputError("The objective's YAML file needs a `name`.")
    if not isinstance(values["force"], bool):
        raise InputError(f"force must be true or false; got {values['force']!r}.")
    refuse_other_keys(values["executor"], {spec.name for spec in fields(Executor)}, "executor.")
    fit = Fit(
        text_of(values, "pair"),
        ObjectiveSettings(str(objective.pop("name")), objective.pop("_target_", None), objective),
        values["seed"],
        HeadSettings.of(values["head"]),
        OptimizerSettings.of(values["optimizer"]),
        TrainerSettings.of(values["trainer"]),
        values.get("scheduler"),
        values.get("callbacks", ()),
        *(None if values.get(key) is None else text_of(values, key) for key in _MODELS),
    )
    logger, executor = LoggerSettings.of(values["logger"]), Executor(**values["executor"])
    return fit, Destination(text_of(values, "study"), text_of(values, "output_dir"), values["force"], logger, executor)
