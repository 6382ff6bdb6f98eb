"""MOVED."""

from router_heads.importing.costs import PriceList as PriceList
