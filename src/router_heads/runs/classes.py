"""MOVED."""

from router_heads.runs.components import ComponentBuilder as ComponentBuilder
from router_heads.runs.components import StoredClass as StoredClass
from router_heads.runs.components import built as built
from router_heads.runs.components import import_class as import_class
from router_heads.runs.components import is_ours as is_ours
from router_heads.runs.components import is_users as is_users
from router_heads.runs.components import keyword_defaults as keyword_defaults
from router_heads.runs.components import source_digest as source_digest
