"""The `evaluate` command."""

from omegaconf import DictConfig

from router_heads.cli.hydra_app import as_dict, refuse_other_keys, text_of
from router_heads.errors import InputError

_KEYS = {
    "study",
    "output_dir",
    "split",
    "pairs",
    "objectives",
    "seeds",
    "operating_point",
    "cost",
    "volume",
    "baselines",
    "curves",
    "plans",
    "logger",
}


def run(config: DictConfig) -> None:
    """Check the keys of a composed `evaluate.yaml`, and call `evaluate` with them."""
    from router_heads.protocol.thresholds import OperatingRule
    from router_heads.studies.baselines import OPTIONAL
    from router_heads.training.runs.settings import LoggerSettings, as_list
    from router_heads.workflows.evaluation import evaluate

    values = as_dict(config)
    refuse_other_keys(values, _KEYS)
    for group in ("operating_point", "cost"):
        if not isinstance(values[group], dict):
            raise InputError(f"{group} is a group of keys; run evaluate with --cfg job to see them.")
    operating_point = values["operating_point"]
    refuse_other_keys(operating_point, {"rule", "value"}, "operating_point.")
    if operating_point["rule"] is None and operating_point["value"] is not None:
        raise InputError("operating_point.value needs an operating_point.rule.")
    if not isinstance(values.get("plans", True), bool):
        raise InputError(f"plans must be true or false; got {values['plans']!r}.")
    costs = {name: value for name, value in values["cost"].items() if value is not None}
    evaluate(
        text_of(values, "study"),
        output_dir=text_of(values, "output_dir"),
        split=values["split"],
        pairs=[str(name) for name in as_list(values["pairs"])],
        objectives=[str(name) for name in as_list(values["objectives"])],
        seeds=as_list(values["seeds"]),
        rule=None if operating_point["rule"] is None else OperatingRule(**operating_point),
        cost_unit=costs.pop("unit", None),
        costs=costs,
        volume=values.get("volume"),
        baselines=OPTIONAL if values["baselines"] == "all" else [str(name) for name in as_list(values["baselines"])],
        curves=[str(name) for name in as_list(values.get("curves"))],
        plans=values.get("plans", True),
        logger=LoggerSettings.of(values["logger"]),
        show=True,
    )
