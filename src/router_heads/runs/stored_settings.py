"""MOVED."""

from router_heads.runs.components import StoredClass as StoredClass
from router_heads.runs.run import RunSettings as RunSettings
from router_heads.runs.run import StoredObjective as StoredObjective
