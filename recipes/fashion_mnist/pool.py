"""Step 4: write the four models on the bundled images as the pool `items`, with the pairs' splits and features."""

from dataclasses import replace

import numpy as np
import pandas as pd

from router_heads.data.catalog import BUNDLED, find_pair
from router_heads.data.manifest import SPLITS, PoolModel
from router_heads.data.pair import Pair
from router_heads.data.pool import Split
from router_heads.data.writing import SplitData, write_rows

UNIT = "ms"
MODELS = {  # for each model, a bundled pair that has it, and its role in that pair
    "linear": ("items_linear_probe", "small"),
    "cnn": ("items_cnn_zeroshot", "small"),
    "siglip-zeroshot": ("items_cnn_zeroshot", "large"),
    "siglip-probe": ("items_linear_probe", "large"),
}


def _split(pair: Pair, name: str) -> Split:
    """Return a pair's split by its name. Test is opened without logging that, since no study reads it here."""
    return pair.open_test(lambda pair: None) if name == "test" else getattr(pair, name)


def _split_data(name: str) -> SplitData:
    """Return one split of the pool, with the four models' outcomes and the image features.

    The pairs of one task hold the same rows in the same order, so their columns need no join.
    """
    any_pair_split = _split(find_pair("items_linear_probe"), name)
    rows = pd.DataFrame({"id": any_pair_split.column("id")})
    for index, (pair, role) in enumerate(MODELS.values()):
        rows[f"outcome_{index}"] = np.asarray(_split(find_pair(pair), name).column(f"{role}_0"), dtype=np.float64)
    return SplitData(rows, {"image": np.asarray(any_pair_split.features("image"))})


def main() -> None:
    splits = {name: _split_data(name) for name in SPLITS}
    every_row = pd.concat(data.rows for data in splits.values())
    models = []
    for index, (model, (pair, role)) in enumerate(MODELS.items()):
        right_count = float(every_row[f"outcome_{index}"].sum())
        cost = find_pair(pair).about.costs[UNIT][role]
        models.append(PoolModel(model, len(every_row), right_count, cost, False, None, {"outcome": model}))
    about = find_pair("items_linear_probe").about
    costs = {UNIT: {part: about.costs[UNIT][part] for part in ("encoder", "head")}}
    about = replace(about, small="small", large="large", costs=costs, row_cost_unit=UNIT, recipes={})
    write_rows(BUNDLED / "items", about, splits, models, replace=True, shared=BUNDLED / "arrays")


if __name__ == "__main__":
    main()
