"""What a Lightning checkpoint needs beside the weights, so that `load_from_checkpoint` and `ckpt_path` work."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from router_heads.storage.typed import as_json, from_json
from router_heads.training.networks.building import new_head
from router_heads.training.networks.scaling import Scaling
from router_heads.training.parts import FitParts
from router_heads.training.record import FitRecord, FittedOn
from router_heads.training.state import arguments_of

if TYPE_CHECKING:
    from router_heads.training.module import Objective

KEY = "router_heads"


def add_fit(module: "Objective", checkpoint: dict[str, Any]) -> None:
    """Only plain values and tensors, so that the checkpoint loads with `weights_only`."""
    checkpoint["hyper_parameters"] = arguments_of(module) | dict(checkpoint.get("hyper_parameters", {}))
    checkpoint[KEY] = {
        "parts": asdict(module.fit_parts),
        "inputs": module.head_scaling.inputs,
        "record": vars(module.fit_record) | {"data": as_json(module.fit_record.data)},
    }


def restore_fit(module: "Objective", checkpoint: dict[str, Any]) -> None:
    saved = checkpoint[KEY]
    data = saved["record"]["data"]
    module.fit_record = FitRecord(**saved["record"] | {"data": from_json(FittedOn | None, data)})
    parts = FitParts.from_dict(saved["parts"])
    if hasattr(module, "head_scaling"):  # a resumed fit, whose optimiser Lightning restores too
        module.fit_parts = replace(parts, head=module.fit_parts.head)
    else:
        module.fit_parts = parts
        module.head_scaling = Scaling(saved["inputs"])
        module.head = new_head(module, module.fit_parts.head, saved["inputs"], seed=0)
