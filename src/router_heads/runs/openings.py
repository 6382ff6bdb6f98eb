"""MOVED."""

from router_heads.runs.study import OPENING_FORMAT as OPENING_FORMAT
from router_heads.runs.study import Opening as Opening
