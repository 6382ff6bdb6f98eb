"""Learn when a cheap model should hand an input to an expensive one.

The names in `__all__` are the whole public Python API; docs/api.md describes them. Each is imported on first use,
so that a deployed router never loads torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors and type checkers; a test keeps this equal to `_PUBLIC`
    from router_heads.data.importing.settings import ImportSettings as ImportSettings
    from router_heads.deploy.cascade import AsyncCascade as AsyncCascade
    from router_heads.deploy.cascade import Cascade as Cascade
    from router_heads.deploy.litellm_classifier import LiteLLMClassifier as LiteLLMClassifier
    from router_heads.deploy.router import PlanRouter as PlanRouter
    from router_heads.deploy.router import Router as Router
    from router_heads.errors import InputError as InputError
    from router_heads.plans.predictor import Predictor as Predictor
    from router_heads.plans.settings import SearchSettings as SearchSettings
    from router_heads.protocol.confidence import confidence_statistics as confidence_statistics
    from router_heads.protocol.guarantees import Guarantee as Guarantee
    from router_heads.protocol.thresholds import OperatingRule as OperatingRule
    from router_heads.training.callbacks import KeepBest as KeepBest
    from router_heads.training.callbacks import RecordValidation as RecordValidation
    from router_heads.training.callbacks import StopEarly as StopEarly
    from router_heads.training.data import PairDataModule as PairDataModule
    from router_heads.training.data import TrainingRows as TrainingRows
    from router_heads.training.direct import Direct as Direct
    from router_heads.training.direct import GainOverBest as GainOverBest
    from router_heads.training.direct import PoolObjective as PoolObjective
    from router_heads.training.direct import Ranking as Ranking
    from router_heads.training.metrics import EventMacroF1 as EventMacroF1
    from router_heads.training.metrics import RoutedAccuracy as RoutedAccuracy
    from router_heads.training.metrics import Score25 as Score25
    from router_heads.training.module import Objective as Objective
    from router_heads.training.networks.heads import DeepHead as DeepHead
    from router_heads.training.networks.heads import ItemResponseHead as ItemResponseHead
    from router_heads.training.networks.heads import LinearHead as LinearHead
    from router_heads.training.networks.heads import MatrixFactorisationHead as MatrixFactorisationHead
    from router_heads.training.networks.heads import PaperHead as PaperHead
    from router_heads.training.objectives import Deferral as Deferral
    from router_heads.training.objectives import ErrorBCE as ErrorBCE
    from router_heads.training.objectives import FourDifference as FourDifference
    from router_heads.training.objectives import FourRatio as FourRatio
    from router_heads.training.objectives import GainMSE as GainMSE
    from router_heads.training.objectives import GainPerCost as GainPerCost
    from router_heads.training.objectives import NormalisedDifference as NormalisedDifference
    from router_heads.training.objectives import RouteBCE as RouteBCE
    from router_heads.training.objectives import ThreeState as ThreeState
    from router_heads.training.objectives import WeightedHarm as WeightedHarm
    from router_heads.training.runs.components import Component as Component
    from router_heads.training.runs.recipe import recommended_fits as recommended_fits
    from router_heads.training.runs.settings import Fit as Fit
    from router_heads.training.runs.settings import HeadSettings as HeadSettings
    from router_heads.training.runs.settings import LoggerSettings as LoggerSettings
    from router_heads.training.runs.settings import ObjectiveSettings as ObjectiveSettings
    from router_heads.training.runs.settings import OptimizerSettings as OptimizerSettings
    from router_heads.training.runs.settings import TrainerSettings as TrainerSettings
    from router_heads.workflows.auto import auto as auto
    from router_heads.workflows.ceiling import ceiling as ceiling
    from router_heads.workflows.comparing import compare as compare
    from router_heads.workflows.dashboard import dashboard as dashboard
    from router_heads.workflows.distilling import distil as distil
    from router_heads.workflows.evaluation import evaluate as evaluate
    from router_heads.workflows.executors import Executor as Executor
    from router_heads.workflows.exporting import export_router as export_router
    from router_heads.workflows.importing import import_pair as import_pair
    from router_heads.workflows.importing import import_paper as import_paper
    from router_heads.workflows.inspecting import inspect_pair as inspect_pair
    from router_heads.workflows.measuring import measure as measure
    from router_heads.workflows.outside_results import score as score
    from router_heads.workflows.outside_results import summarize as summarize
    from router_heads.workflows.routing import route as route
    from router_heads.workflows.searching import search as search
    from router_heads.workflows.training import save_run as save_run
    from router_heads.workflows.training import train as train

__version__ = "0.3.0"

# The public names, by the module that defines them.
_PUBLIC = {
    "deploy.cascade": ["AsyncCascade", "Cascade"],
    "deploy.litellm_classifier": ["LiteLLMClassifier"],
    "deploy.router": ["PlanRouter", "Router"],
    "plans.predictor": ["Predictor"],
    "plans.settings": ["SearchSettings"],
    "workflows.auto": ["auto"],
    "workflows.searching": ["search"],
    "protocol.guarantees": ["Guarantee"],
    "workflows.exporting": ["export_router"],
    "workflows.routing": ["route"],
    "training.runs.recipe": ["recommended_fits"],
    "errors": ["InputError"],
    "protocol.confidence": ["confidence_statistics"],
    "protocol.thresholds": ["OperatingRule"],
    "training.runs.settings": [
        "Fit",
        "HeadSettings",
        "LoggerSettings",
        "ObjectiveSettings",
        "OptimizerSettings",
        "TrainerSettings",
    ],
    "training.metrics": ["EventMacroF1", "RoutedAccuracy", "Score25"],
    "training.runs.components": ["Component"],
    "training.module": ["Objective"],
    "training.direct": ["PoolObjective", "Direct", "GainOverBest", "Ranking"],
    "training.objectives": [
        "FourDifference",
        "FourRatio",
        "GainMSE",
        "ErrorBCE",
        "RouteBCE",
        "ThreeState",
        "NormalisedDifference",
        "WeightedHarm",
        "Deferral",
        "GainPerCost",
    ],
    "training.data": ["PairDataModule", "TrainingRows"],
    "training.callbacks": ["KeepBest", "RecordValidation", "StopEarly"],
    "training.networks.heads": ["DeepHead", "ItemResponseHead", "LinearHead", "MatrixFactorisationHead", "PaperHead"],
    "workflows.comparing": ["compare"],
    "workflows.evaluation": ["evaluate"],
    "data.importing.settings": ["ImportSettings"],
    "workflows.importing": ["import_pair", "import_paper"],
    "workflows.inspecting": ["inspect_pair"],
    "workflows.distilling": ["distil"],
    "workflows.ceiling": ["ceiling"],
    "workflows.dashboard": ["dashboard"],
    "workflows.measuring": ["measure"],
    "workflows.executors": ["Executor"],
    "workflows.outside_results": ["score", "summarize"],
    "workflows.training": ["train", "save_run"],
}
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names}


def _imported(name: str) -> Any:
    """Import the module that defines a public name, and return the object. This is the package's `__getattr__`."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


if not TYPE_CHECKING:  # a type checker that saw `__getattr__` would take any misspelt name for `Any`
    __all__ = sorted(_MODULES)
    __getattr__ = _imported


def __dir__() -> list[str]:
    return [*sorted(_MODULES), "__version__"]
