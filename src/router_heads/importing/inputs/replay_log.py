"""MOVED."""

from router_heads.importing.inputs.new_inputs import ReplayLog as ReplayLog
