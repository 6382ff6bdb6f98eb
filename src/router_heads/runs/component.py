"""MOVED."""

from router_heads.runs.components import Arguments as Arguments
from router_heads.runs.components import Changes as Changes
from router_heads.runs.components import Component as Component
from router_heads.runs.components import arguments_in as arguments_in
from router_heads.runs.components import class_path as class_path
from router_heads.runs.components import components_in as components_in
from router_heads.runs.components import stored_value as stored_value
