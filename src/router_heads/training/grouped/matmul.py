"""MOVED."""

from router_heads.training.grouped.stack import ONEDNN as ONEDNN
from router_heads.training.grouped.stack import has_onednn as has_onednn
from router_heads.training.grouped.stack import onednn_linear as onednn_linear
