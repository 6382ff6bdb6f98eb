"""Measures what a pair's encoders and head cost on this machine, in operations and in time."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from router_heads.data.catalog import find_pair
from router_heads.data.pair import Pair
from router_heads.features.encoders.loading import EncoderLoader
from router_heads.training.networks.building import build_head, head_inputs
from router_heads.training.runs.settings import HeadSettings

WARM_UP = 3  # calls that are not timed
_SAMPLE = "The baker sold 24 loaves on Monday and twice as many on the next day. How many did she sell in all? "


def latency_ms(call: Callable[[], object], repeats: int = 64) -> float:
    """Return the median time of one call in milliseconds, including any work that it started on the GPU."""
    times = []
    for _ in range(WARM_UP + repeats):
        start = time.perf_counter()
        call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[WARM_UP:])


@torch.no_grad()
def measure_call(call: Callable[[], object], repeats: int = 64) -> dict[str, float]:
    """Return a call's time as `ms`, and as `GFLOPs` its matrix products and convolutions (a multiply-add is two)."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:  # fused attention is not counted
        call()
    return {"GFLOPs": counter.get_total_flops() / 1e9, "ms": latency_ms(call, repeats)}


def _sample_input(pair: Pair, modality: str) -> Any:
    """Return an input to time: a grey image, or a text of the pair's median length without its boilerplate."""
    if modality == "image":
        return Image.new("RGB", (640, 480), "grey")
    boilerplate = pair.about.form.boilerplate
    boilerplate_length = len(boilerplate.prefix) + len(boilerplate.suffix)
    length = max(1, int(np.median(np.asarray(pair.train.column("length")))) - boilerplate_length)
    return (_SAMPLE * (1 + length // len(_SAMPLE)))[:length]


def measure(pair: str | Path, *, head: HeadSettings | None = None, repeats: int = 32) -> dict[str, Any]:
    """Measure a decision, for a text of the pair's median length.

    Args:
        pair: The pair's name or folder.
        head: The head to measure; by default the paper's.
        repeats: How many calls each timing takes the median of.

    Returns:
        The GFLOPs and the milliseconds for one input, of the head and of the encoders.
    """
    stored_pair = find_pair(pair)
    loader = EncoderLoader()
    settings = HeadSettings.of(head or HeadSettings())
    widths = head_inputs(stored_pair, settings)
    row = {name: torch.zeros(1, width) for name, width in widths.items()}
    encoder_costs = []
    unmeasured = []
    for branch in (name for name in row if name in ("text", "image", "features")):
        identity = stored_pair.about.encoders.get(branch)
        if identity is None or identity.kind not in ("hashing", "huggingface", "distilled"):
            unmeasured.append(branch)
        else:
            inputs = [_sample_input(stored_pair, branch)] * (identity.slots or 1)
            encoder_costs.append(measure_call(partial(loader.recorded(identity, branch), inputs), repeats))
    head_cost = measure_call(partial(build_head(settings, widths, outputs=4, seed=0).eval(), row), repeats)
    encoder_cost = {unit: sum(cost[unit] for cost in encoder_costs) for unit in head_cost} if encoder_costs else None
    return {"pair": stored_pair.name, "head": head_cost, "encoder": encoder_cost, "not_measured": unmeasured}
