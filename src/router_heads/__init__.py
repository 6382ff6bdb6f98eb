"""Learn when a cheap model should hand an input to an expensive one.

The names in `__all__` are the whole public Python API; docs/api.md describes them. Each is imported on first use,
so that a deployed router never loads torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

_PUBLIC = {
    "deploy.cascade": ["AsyncCascade", "Cascade"],
    "deploy.litellm_classifier": ["LiteLLMClassifier"],
    "deploy.router": ["Router"],
    "deploy.plans.router": ["PlanRouter"],
    "plans.settings": ["SearchSettings"],
    "workflows.auto": ["auto"],
    "workflows.searching": ["search"],
    "protocol.guarantees": ["Guarantee"],
    "workflows.exporting": ["export_router"],
    "workflows.routing": ["route"],
    "runs.recipe": ["recommended_fits"],
    "errors": ["InputError"],
    "protocol.confidence": ["confidence_statistics"],
    "protocol.operating_point": ["OperatingRule"],
    "runs.settings": [
        "Fit",
        "HeadSettings",
        "LoggerSettings",
        "ObjectiveSettings",
        "OptimizerSettings",
        "TrainerSettings",
    ],
    "training.metrics": ["EventMacroF1", "RoutedAccuracy", "Score25"],
    "runs.component": ["Component"],
    "training.module": ["Objective"],
    "training.objectives": ["FourDifference", "FourRatio", "GainMSE", "ErrorBCE", "RouteBCE"],
    "training.more_objectives": ["ThreeState", "NormalisedDifference", "WeightedHarm", "Deferral", "GainPerCost"],
    "training.data": ["PairDataModule", "TrainingRows"],
    "training.callbacks": ["KeepBest", "RecordValidation", "StopEarly"],
    "training.networks.heads": ["DeepHead", "LinearHead", "PaperHead"],
    "workflows.own_trainer": ["save_run"],
    "workflows.comparing": ["compare"],
    "workflows.evaluation": ["evaluate"],
    "importing.settings": ["ImportSettings"],
    "workflows.importing": ["import_pair", "import_paper"],
    "workflows.inspecting": ["inspect_pair"],
    "workflows.distilling": ["distil"],
    "workflows.ceiling": ["ceiling"],
    "workflows.dashboard": ["dashboard"],
    "workflows.measuring": ["measure"],
    "workflows.executors": ["Executor"],
    "workflows.outside_results": ["score", "summarize"],
    "workflows.training": ["train"],
}
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
