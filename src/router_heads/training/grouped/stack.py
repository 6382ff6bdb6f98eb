"""Many heads as one module: the same function as `PaperHead`, arranged so that all of them take a step together.

Shapes: T heads, S seeds, B rows in a batch, W the branch width, H the hidden width, d a branch's features. Heads are
ordered by seed, and those of a seed see the same batch. Every parameter's first dimension runs over heads, and no
operation mixes two of them, so a head neither sees its neighbours nor suffers from one that diverges.

The "mix" is the Linear that follows the branches. A narrow branch, which has fewer features than `FOLD_BELOW` times W,
is "folded": its Linear and LayerNorm are merged into the mix. The others are wide.
"""

import platform
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

NORM_EPS = 1e-5
FOLD_BELOW = 0.75  # of the branch width; beyond it, folding costs more arithmetic than it saves

State = dict[str, Tensor]


def has_onednn() -> bool:
    """Return whether torch has its private oneDNN product, on a processor that it is made for."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


# oneDNN takes about two thirds of the public product's time for a weight's gradient, and on some processors half for
# both products. The choice is never made by timing, so that the same command gives the same bits.
ONEDNN = has_onednn()


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight.T + bias`, computed by oneDNN."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _by_head(product: Tensor, weight: Tensor) -> Tensor:
    """Return a product `(B, heads * W)` as `(heads, B, W)`."""
    return product.unflatten(1, weight.shape[:2]).transpose(0, 1)


class _OneDnnProjection(torch.autograd.Function):
    """The product of `_project` through oneDNN, with a gradient for the weights only."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return _by_head(onednn_linear(x, weight.flatten(0, 1)), weight)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, Tensor]:
        (x,) = ctx.saved_tensors
        by_unit = grads[0].mT.contiguous()  # (heads, W, B)
        return None, onednn_linear(by_unit.flatten(0, 1), x.T).unflatten(0, by_unit.shape[:2])


def _project(x: Tensor, weight: Tensor, *, bf16: bool = False) -> Tensor:
    """Return `(heads, B, W)` from features `(B, d)`, which need no gradient, and weights `(heads, W, d)`.

    Most of a wide head's time goes here.
    """
    if bf16:
        return _by_head((x.bfloat16() @ weight.flatten(0, 1).bfloat16().T).to(x.dtype), weight)
    if ONEDNN and x.dtype == torch.float32 and x.device.type == "cpu":
        return _OneDnnProjection.apply(x, weight)
    return _by_head(x @ weight.flatten(0, 1).T, weight)


class Stack(nn.Module):
    """The weights of many `PaperHead`s, stacked so that one forward pass serves them all.

    `states` are the heads' state dicts, and `seeds` their seeds. With `bf16`, wide branches multiply in bfloat16.
    """

    def __init__(
        self,
        inputs: Mapping[str, int],
        branch_width: int,
        states: Sequence[State],
        seeds: Sequence[int],
        *,
        bf16: bool = False,
    ) -> None:
        super().__init__()
        self.inputs = inputs
        self.branch_width = branch_width
        self.seeds = list(seeds)
        self.bf16 = bf16
        self.outputs = [len(state["out.bias"]) for state in states]
        self.narrow = [name for name, width in inputs.items() if width < FOLD_BELOW * branch_width]
        self.wide = [name for name in inputs if name not in self.narrow]
        parts = [self._parts(state, seed) for state, seed in zip(states, seeds, strict=True)]
        keys = dict.fromkeys(key for part in parts for key in part)
        # The heads that have a row in each parameter: all, except that a wide branch has one weight for each seed.
        self._owners = {key: [head for head, part in enumerate(parts) if key in part] for key in keys}
        self.weights = nn.ParameterDict(
            {key: torch.stack([parts[head_index][key] for head_index in self._owners[key]]) for key in keys}
        )

    def _parts(self, state: State, seed: int) -> State:
        """Return one head's weights under the stack's names. Unused outputs are zero and get no gradient."""
        padding = max(self.outputs) - len(state["out.bias"])
        parts = {
            "mix_bias": state["mix.bias"][:, None],
            "out_weight": F.pad(state["out.weight"], (0, 0, 0, padding)),
            "out_bias": F.pad(state["out.bias"], (0, padding))[:, None],
        }
        mixes = state["mix.weight"].split(self.branch_width, dim=1)
        for name, mix in zip(self.inputs, mixes, strict=True):
            weight = state[f"branches.{name}.linear.weight"]
            bias = state[f"branches.{name}.linear.bias"]
            if name in self.narrow:
                parts[f"{name}_affine"] = torch.cat([weight.T, bias[None]])
            else:
                parts[f"{name}_weight_{seed}"] = weight
                parts[f"{name}_bias"] = bias
            parts[f"{name}_scale"] = state[f"branches.{name}.norm.weight"][None]
            parts[f"{name}_shift"] = state[f"branches.{name}.norm.bias"][None]
            parts[f"{name}_mix"] = mix.T
        return parts

    @torch.no_grad()
    def state(self, head: int) -> State:
        """Return a copy of one head's weights under `PaperHead`'s names."""
        parts = {key: self.weights[key][owners.index(head)] for key, owners in self._owners.items() if head in owners}
        state = {
            "mix.weight": torch.cat([parts[f"{name}_mix"].T for name in self.inputs], dim=1),
            "mix.bias": parts["mix_bias"][:, 0],
            "out.weight": parts["out_weight"][: self.outputs[head]],
            "out.bias": parts["out_bias"][: self.outputs[head], 0],
        }
        for name in self.inputs:
            if name in self.narrow:
                weight = parts[f"{name}_affine"][:-1].T
                bias = parts[f"{name}_affine"][-1]
            else:
                weight = parts[f"{name}_weight_{self.seeds[head]}"]
                bias = parts[f"{name}_bias"]
            state[f"branches.{name}.linear.weight"] = weight
            state[f"branches.{name}.linear.bias"] = bias
            state[f"branches.{name}.norm.weight"] = parts[f"{name}_scale"][0]
            state[f"branches.{name}.norm.bias"] = parts[f"{name}_shift"][0]
        return {key: value.to("cpu", copy=True, memory_format=torch.contiguous_format) for key, value in state.items()}

    @torch.no_grad()
    def keep(self, heads: Sequence[int], optimizer: torch.optim.Optimizer) -> None:
        """Keep only these heads, and drop the others with their optimiser state."""
        for key, owners in list(self._owners.items()):
            old_weight = self.weights[key]
            moments = optimizer.state.pop(old_weight)
            rows = [row for row, head in enumerate(owners) if head in heads]
            if not rows:
                del self.weights[key], self._owners[key]
                continue
            self._owners[key] = [heads.index(owners[row]) for row in rows]
            new_weight = nn.Parameter(old_weight[rows])
            self.weights[key] = new_weight
            optimizer.state[new_weight] = {
                name: value[rows] if value.ndim else value for name, value in moments.items()
            }
        optimizer.param_groups[0]["params"] = list(self.parameters())
        self.seeds = [self.seeds[h] for h in heads]
        self.outputs = [self.outputs[h] for h in heads]

    def release(self, optimizers: Sequence[torch.optim.Optimizer]) -> None:
        """Free the memory for the next group now. A Trainer's reference cycles would hold it for much longer."""
        for optimizer in optimizers:
            optimizer.state.clear()
        for weight in self.parameters():
            weight.data = weight.new_empty(0)
            weight.grad = None

    def _folded(self, name: str, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Fold a narrow branch into the mix, so that the W numbers per row that it expands to are never computed.

        `x` is `(T, d + 1, B)`, with ones in its last row. Linear and LayerNorm give `scale * (A x) / sigma + shift`,
        where A is the linear map with its mean output removed and `sigma**2 = x' (A'A / W) x + eps`. So the mix can be
        applied to A once per step, not to every row.

        Return the mixed map `(T, d + 1, H)`, the mixed shift `(T, 1, H)` and `x / sigma`.
        """
        affine = self.weights[f"{name}_affine"]
        centred = affine - affine.mean(-1, keepdim=True)
        gram = torch.bmm(centred, centred.mT) / self.branch_width
        variance = (torch.bmm(gram, x) * x).sum(1, keepdim=True)
        expanded = torch.cat([centred * self.weights[f"{name}_scale"], self.weights[f"{name}_shift"]], dim=1)
        mixed, shift = torch.bmm(expanded, self.weights[f"{name}_mix"]).split([x.shape[1], 1], dim=1)
        return mixed, shift, x * (variance.clamp_min(0) + NORM_EPS).rsqrt()

    def _normalised(self, name: str, x: Tensor) -> Tensor:
        """Return a wide branch `(S, B, d)` after Linear and LayerNorm, without its scale and shift: `(T, B, W)`.

        One product serves all heads of a seed.
        """
        seeds = dict.fromkeys(self.seeds)
        parts = [
            _project(rows, self.weights[f"{name}_weight_{seed}"], bf16=self.bf16)
            for seed, rows in zip(seeds, x.expand(len(seeds), -1, -1), strict=True)
        ]
        y = torch.cat(parts).add_(self.weights[f"{name}_bias"][:, None])
        return F.layer_norm(y, y.shape[-1:], eps=NORM_EPS)

    @property
    def streams(self) -> list[int]:
        """The position of each head's batch among the seeds' batches."""
        return [stream for stream, (_, heads) in enumerate(groupby(self.seeds)) for _ in heads]

    def forward(self, features: Mapping[str, Tensor]) -> Tensor:
        """Return logits `(T, B, outputs)` from standardised features: `(S, B, d)`, or `(1, B, d)` for all heads."""
        mixed = self.weights["mix_bias"]
        for name in self.wide:  # LayerNorm's shift here and its scale below are applied to the mix, not to every row
            mixed = mixed + torch.bmm(self.weights[f"{name}_shift"], self.weights[f"{name}_mix"]).mT
        if self.narrow:
            maps = []
            inputs = []
            for name in self.narrow:
                x = F.pad(features[name].mT, (0, 0, 0, 1), value=1.0)
                x = x[self.streams] if len(x) > 1 else x.expand(len(self.seeds), -1, -1)
                branch_map, shift, scaled = self._folded(name, x)
                maps.append(branch_map)
                inputs.append(scaled)
                mixed = mixed + shift.mT
            mixed = torch.baddbmm(mixed, torch.cat(maps, dim=1).mT, torch.cat(inputs, dim=1))
        if not self.wide:
            return torch.baddbmm(self.weights["out_bias"], self.weights["out_weight"], F.gelu(mixed)).mT
        mixed = mixed.mT  # narrow branches are quickest as (T, H, B), and wide ones as (T, B, H)
        for name in self.wide:
            scaled_mix = self.weights[f"{name}_mix"] * self.weights[f"{name}_scale"].mT
            mixed = torch.baddbmm(mixed, self._normalised(name, features[name]), scaled_mix)
        return torch.baddbmm(self.weights["out_bias"].mT, F.gelu(mixed), self.weights["out_weight"].mT)
