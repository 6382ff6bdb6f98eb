"""MOVED."""

from router_heads.importing.row_identity import Units as Units
from router_heads.importing.splitting import random_splits as random_splits
