"""MOVED."""

from router_heads.training.state import DivergedError as DivergedError
from router_heads.training.state import FitRecord as FitRecord
from router_heads.training.state import ScoreChoice as ScoreChoice
