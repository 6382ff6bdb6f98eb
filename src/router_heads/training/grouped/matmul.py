"""The wide product of features and first-layer weights, where most of a wide head's time goes."""

import platform
from typing import Any

import torch
from torch import Tensor


def has_onednn() -> bool:
    """Whether torch has its private oneDNN product, on a processor that it is made for."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


# It takes about two thirds of the public product's time for a weight's gradient, and on some processors half for both
# products. The choice is never made by timing, so that the same command gives the same bits.
ONEDNN = has_onednn()


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _OneDnnProjection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return onednn_linear(x, weight)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, Tensor]:
        (x,) = ctx.saved_tensors
        return None, onednn_linear(grads[0].T.contiguous(), x.T)


def project(x: Tensor, weight: Tensor, *, bf16: bool = False) -> Tensor:
    """`x @ weight.T` for frozen features `x`, which need no gradient."""
    if bf16:
        return (x.bfloat16() @ weight.bfloat16().T).to(x.dtype)
    if ONEDNN and x.dtype == torch.float32 and x.device.type == "cpu":
        return _OneDnnProjection.apply(x, weight)
    return x @ weight.T
