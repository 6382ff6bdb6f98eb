"""Finds the featurisers: each module of `kinds/` names its own as `FEATURISER`."""

from importlib import import_module
from pkgutil import iter_modules

from router_heads.features import kinds
from router_heads.features.featuriser import Featuriser

KINDS: list[type[Featuriser]] = [
    import_module(f"{kinds.__name__}.{module.name}").FEATURISER for module in iter_modules(kinds.__path__)
]
ARGUMENTS = frozenset(argument for kind in KINDS for argument in kind.arguments)
