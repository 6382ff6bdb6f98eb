"""MOVED."""

from router_heads.features.encoders.loading import CustomEncoder as CustomEncoder
from router_heads.storage.process import import_function as import_function
