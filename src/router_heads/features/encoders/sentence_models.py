"""MOVED."""

from router_heads.features.encoders.huggingface import SentenceEncoder as SentenceEncoder
from router_heads.features.encoders.huggingface import has_own_pooling as has_own_pooling
