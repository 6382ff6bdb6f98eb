"""MOVED."""

from router_heads.runs.tracking import LocalRun as LocalRun
from router_heads.runs.tracking import local_runs as local_runs
from router_heads.runs.tracking import records as records
