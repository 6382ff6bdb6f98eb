"""The pairs on which routers are compared, and fresh splits of them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from router_heads.data.catalog import BUNDLED, IMPORTED, find_pair, pair_names
from router_heads.data.importing import splitting
from router_heads.data.importing.row_identity import Units
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.manifest import SPLITS
from router_heads.data.pair import Pair
from router_heads.data.writing import SplitData, write_pair
from router_heads.storage.digests import seeded_hashes
from router_heads.workflows.importing import import_pair

IMAGE_ENCODER = "microsoft/resnet-50"


def public_logs(data: Path) -> dict[str, tuple[list[Path], dict[str, Any]]]:
    def vila(benchmark: str) -> list[Path]:
        return [data / f"vlmevalkit/vila_{size}_{benchmark}_openai_result.xlsx" for size in ("8b", "13b")]

    pictures = {"inputs": data / "math-v/test.jsonl", "image": "image", "image_encoder": IMAGE_ENCODER}
    return {
        "mmlu": ([data / "routellm/mmlu"], {}),
        "gsm8k": ([data / "routellm/gsm8k_responses.csv"], {}),
        "arc": ([data / "routerbench"], {"drop_bad_rows": True}),
        "seedbench": (vila("SEEDBench_IMG"), {}),
        "scienceqa": (vila("ScienceQA_TEST"), {}),
        "math_v": ([data / "math-v/LLaVA-v1.5-7B.jsonl", data / "math-v/Gemini-Pro.jsonl"], pictures),
    }


def base_pair(name: str, data: Path) -> Pair:
    if name not in pair_names(BUNDLED) + pair_names(IMPORTED):
        files, settings = public_logs(data)[name]
        import_pair(files, name, ImportSettings(**settings))
    return find_pair(name)


def resplit(pair: Pair, seed: int, *, develop: bool) -> Pair:
    """The pair's rows split anew as the importer would. With `develop`, only its train and validation rows are used."""
    parts = [pair.train, pair.validation]
    if not develop:
        parts += [pair.calibration] if "calibration" in pair.sizes else []
        parts.append(pair.open_test(lambda pair: None))  # evaluation logs the new pair's opening
    rows = pd.concat([part.rows() for part in parts], ignore_index=True)
    features = {name: np.concatenate([part.features(name) for part in parts]) for name in pair.branches}
    units = Units.of(seeded_hashes(rows["id"], 0), [rows["group"].to_numpy()] if "group" in rows else [])
    strata = [seeded_hashes(rows["category"], 0)] if "category" in rows else []
    assigned = splitting.random_splits(units, strata, (0.6, 0.2, 0.2), 0, seed)
    splits = {name: SplitData(rows[assigned == index], features) for index, name in enumerate(SPLITS)}
    name = f"{pair.name}-{'develop' if develop else 'split'}{seed}"
    return write_pair(IMPORTED / name, replace(pair.about, task=pair.name), splits)
