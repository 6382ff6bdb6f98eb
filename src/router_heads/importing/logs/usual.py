"""MOVED."""

from router_heads.importing.column_names import DETAILS as DETAILS
from router_heads.importing.column_names import OUTCOMES as OUTCOMES
from router_heads.importing.column_names import POOL_OUTCOMES as POOL_OUTCOMES
from router_heads.importing.column_names import usual_log as usual_log
