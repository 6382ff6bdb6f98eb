"""Reads the pairs of the release of "When Should a Vision Specialist Defer?", in the layout of its loaders.

That layout is inferred from their code.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from router_heads.data.importing.inputs.given_features import checked_array, read_arrays
from router_heads.data.importing.pair import pair_warnings
from router_heads.data.importing.tables.files import read_table
from router_heads.data.importing.tables.table import Table
from router_heads.data.manifest import Description, Provenance
from router_heads.data.writing import SplitData, outcome_columns
from router_heads.errors import InputError
from router_heads.features.kinds.image import slotted
from router_heads.features.rows import Rows
from router_heads.protocol.outcomes import MISSING, Outcomes

TASKS = {
    "cub": ("cub", "glsim"),
    "grefcoco": ("groundingdino", "instancevg"),
    "nlvr2": ("nlvr2", "vilt"),
    "construction": ("yolo26x", "rtdetr_x_fp32"),
}
WITH_TEXT = ("grefcoco", "nlvr2")  # the other tasks' files have a text array too, which the paper does not use
LARGE_MODELS = {"minicpm": "MiniCPM", "qwen": "Qwen3.8"}
FILES = {"train": "train", "validation": "val", "test": "test"}
PUBLISHED_COSTS = {
    "instancevg_minicpm": {
        "GFLOPs": {"small": 7.502680, "encoder": 3.642171, "large": 12916.147710},
        "ms": {"small": 46.080421, "encoder": 13.180577, "large": 3667.173011},
    },
    "yolo26x_qwen": {
        "GFLOPs": {"small": 135.978532, "encoder": 3.183755, "large": 96874.712552},
        "ms": {"small": 46.308094, "encoder": 25.261267, "large": 9822.475873},
    },
}


def _arrays(path: Path, names: list[str], rows: int) -> dict[str, np.ndarray]:
    """Return the named arrays of a .npz file, after checking that each is there and has `rows` rows."""
    arrays = read_arrays(path)
    absent = [name for name in names if name not in arrays]
    if absent:
        raise InputError(f"{path} lacks the arrays {absent}.")
    try:
        return {name: checked_array(arrays[name], name, rows) for name in names}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _features(path: Path, task: str, rows: int) -> dict[str, Rows]:
    """Return one split's features by branch, from its .npz file."""
    names = ["image", "valid", "hidden", "confidence", "output"]
    if task in WITH_TEXT:
        names.append("text")
    arrays = _arrays(path, names, rows)
    valid = arrays.pop("valid")
    if arrays["image"].shape[:-1] != valid.shape:
        raise InputError(f"{path}: image has shape {arrays['image'].shape}, and valid {valid.shape}.")
    return {**arrays, "image": slotted(arrays["image"], valid)}


def _events(records: Table) -> list[str]:
    """Return the sorted names of the events in a table of records, or none if a row has a single outcome."""
    start = "small_label.events."
    end = ".target"
    return sorted(
        name[len(start) : -len(end)] for name in records.columns if name.startswith(start) and name.endswith(end)
    )


def _outcomes(records: Table, large: str, events: list[str]) -> Outcomes:
    """Return the specialist's and the `large` model's outcomes or, with events, their predictions and the truth."""
    labels = ("small_label", f"large_labels.{large}")
    if not events:
        return Outcomes(*(records.strict_outcomes(f"{label}.correct") for label in labels))
    predictions = (
        np.column_stack([records.outcomes(f"{label}.events.{name}.prediction") for name in events]) for label in labels
    )
    truth = np.column_stack([records.strict_outcomes(f"small_label.events.{event}.target") for event in events])
    small_predictions, large_predictions = (np.nan_to_num(values, nan=MISSING) for values in predictions)
    return Outcomes(small_predictions, large_predictions, truth)


def _confidences(root: Path, specialist: str, key: str, sizes: dict[str, int]) -> dict[str, np.ndarray]:
    """Return the baseline's confidence for each split, or an empty dict if the release lacks it for this pair.

    The release has it for validation and test alone, so train gets NaN.
    """
    wanted = {f"shared_12_{specialist}_{name}".casefold() for name in (key, LARGE_MODELS[key])}
    folder = next((path for path in root.glob("pairs/*") if path.name.casefold() in wanted), None)
    if folder:
        by_split = {"train": np.full(sizes["train"], np.nan)}
        for split in ("validation", "test"):
            arrays = _arrays(folder / f"{FILES[split]}.npz", ["confidence", "confidence_valid"], sizes[split])
            by_split[split] = np.where(arrays["confidence_valid"] != 0, arrays["confidence"], np.nan)[:, 0]
        return by_split
    return {}


def paper_pairs(root: Path) -> Iterator[tuple[str, Description, dict[str, SplitData]]]:
    """Yield the name, description and splits of both pairs of each specialist that `root` holds."""
    present = [
        (task, folder_name)
        for task, names in TASKS.items()
        for folder_name in names
        if (root / "training_inputs" / folder_name).is_dir()
    ]
    if not present:
        raise InputError(f"{root} has no training_inputs/<specialist>/ folder of the paper's release.")
    for task, specialist in present:
        folder = root / "training_inputs" / specialist
        records = {split: read_table(folder / f"{stem}_records.jsonl") for split, stem in FILES.items()}
        sizes = {split: len(table) for split, table in records.items()}
        features = {split: _features(folder / f"{stem}.npz", task, sizes[split]) for split, stem in FILES.items()}
        events = _events(records["train"])
        for key, large in LARGE_MODELS.items():
            name = f"{specialist}_{key}"
            confidences = _confidences(root, specialist, key, sizes)
            splits = {}
            for split, table in records.items():
                rows = {"id": table.labels("sample_id"), **outcome_columns(_outcomes(table, large, events))}
                rows |= {"confidence": confidences[split]} if confidences else {}
                splits[split] = SplitData(pd.DataFrame(rows), features[split])
            credit = "nohi191212/ModelCollaboration"
            if task == "construction":
                credit += "; CC BY-NC 4.0"
            about = Description(
                task,
                specialist,
                large,
                events,
                costs=PUBLISHED_COSTS.get(name, {}),
                recipes={"image_slots": 2},
                source=Provenance("the paper's release", credit),
                warnings=pair_warnings(splits, events),
            )
            yield name, about, splits
