"""MOVED."""

from router_heads.runs.components import Changes as Changes
from router_heads.runs.run import Identity as Identity
from router_heads.runs.run import identify as identify
from router_heads.runs.run import value_text as value_text
from router_heads.runs.run import variant_text as variant_text
from router_heads.runs.settings import checked_seed as checked_seed
