"""FLOPs and batch-one latency of a function, on this machine."""

import statistics
import time
from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

WARM_UP = 3


def latency_ms(call: Callable[[], object], repeats: int = 64) -> float:
    """The median time of one call."""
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
    """`GFLOPs` of the matrix products and convolutions that torch runs (a multiply-add is two), and `ms`."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:  # fused attention is not counted
        call()
    return {"GFLOPs": counter.get_total_flops() / 1e9, "ms": latency_ms(call, repeats)}
