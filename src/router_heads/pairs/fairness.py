"""MOVED."""

from router_heads.pairs.fair_sample import MOST_HOLES as MOST_HOLES
from router_heads.pairs.fair_sample import FairSample as FairSample
from router_heads.pairs.pool import flags as flags
