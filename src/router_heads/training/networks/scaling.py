"""MOVED."""

from router_heads.training.networks.building import Scaling as Scaling
from router_heads.training.networks.building import mean_and_sd as mean_and_sd
