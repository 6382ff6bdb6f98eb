"""From a head's settings and a pair to a network with its first weights."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from router_heads.errors import InputError, listing
from router_heads.pairs.catalog import View
from router_heads.runs.classes import ComponentBuilder
from router_heads.runs.settings import HeadSettings


def head_inputs(pair: View, settings: HeadSettings) -> dict[str, int]:
    """Each branch that the head reads, and its width."""
    widths = pair.branches | pair.derived_branches
    if not widths:
        raise InputError(
            f"{pair.name!r} has no input for a head to read. Import it with --text, --image or --features."
        )
    absent = [name for name in settings.branches if name not in widths]
    if absent:
        raise InputError(f"The pair {pair.name!r} has no branch {listing(absent)}; it has {listing(widths)}.")
    wanted = {*(settings.branches or pair.branches), *settings.extra} - set(settings.without)
    inputs = {name: width for name, width in widths.items() if name in wanted}
    if not inputs:
        raise InputError(f"head.without leaves the pair {pair.name!r} no branch; it has {listing(pair.branches)}.")
    return inputs


def head_builder(settings: HeadSettings) -> ComponentBuilder:
    component, optional = settings.component()
    return ComponentBuilder.of("head", component, supplied=2, optional=optional)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Weights are drawn in float32 from the seed alone, whatever the fit's precision and whatever was drawn before."""
    dtype = torch.get_default_dtype()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)


@torch.no_grad()
def _try_out(head: nn.Module, inputs: Mapping[str, int], outputs: int) -> None:
    """Find a faulty head before it is trained. This also gives lazy layers their shapes."""
    name = type(head).__name__
    features = {branch: torch.zeros(3, width) for branch, width in inputs.items()}
    shape = getattr(head.eval().float()(features), "shape", None)
    if shape != (3, outputs):
        got = "no tensor" if shape is None else tuple(shape)
        raise InputError(f"The head {name} must return logits (rows, {outputs}); for 3 rows it gave {got}.")
    try:
        copy.deepcopy(head).double()({branch: x.double() for branch, x in features.items()})
    except RuntimeError as error:
        raise InputError(f"The head {name} must also work in float64, in which it is evaluated: {error}") from None
    head.train()


def build_head(settings: HeadSettings, inputs: Mapping[str, int], outputs: int, seed: int) -> nn.Module:
    builder = head_builder(settings)
    with _seeded(seed):
        head = builder.build(dict(inputs), outputs)
        if not isinstance(head, nn.Module):
            raise InputError(f"The head {builder.target} is not a torch.nn.Module.")
        if builder.source:
            _try_out(head, inputs, outputs)
    return head


def new_head(objective: Any, settings: HeadSettings, inputs: Mapping[str, int], seed: int) -> nn.Module:
    """The head that the objective's own constructor made, or else the one that the settings name."""
    own = getattr(objective, "head", None)
    if own is None:
        return build_head(settings, inputs, objective.outputs, seed)
    if settings.component() != HeadSettings().component():
        raise InputError(f"{type(objective).__name__} makes its own head, so the head's settings would do nothing.")
    with _seeded(seed):
        _try_out(own, inputs, objective.outputs)
    return own
