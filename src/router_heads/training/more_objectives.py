"""Class paths that release 0.1 wrote into configs and runs. The classes are in `objectives.py`."""

from router_heads.training.objectives import Deferral, GainPerCost, NormalisedDifference, ThreeState, WeightedHarm

__all__ = ["Deferral", "GainPerCost", "NormalisedDifference", "ThreeState", "WeightedHarm"]
