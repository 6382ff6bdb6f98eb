"""Generated logs of two models. Sums are rescued and riddles harmed, so the text tells when to call."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from router_heads import ImportSettings, import_pair
from router_heads.data.catalog import find_stored

PROMPTS = {"sums": "Add {} and 17, café style", "riddles": 'A "riddle"; number {}', "facts": "Name fact {},\nplease"}


def make_log(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    topics = rng.choice(list(PROMPTS), rows)
    return pd.DataFrame(
        {
            "id": [f"{row:03d}" for row in range(rows)],
            "prompt": [PROMPTS[topic].format(row) for row, topic in enumerate(topics)],
            "category": topics,
            "small": (topics != "sums") ^ (rng.random(rows) < 0.1),
            "large": (topics != "riddles") ^ (rng.random(rows) < 0.1),
            "conf": rng.integers(1, 100, rows) / 100,
        }
    )


def imported(logs, name="p", **settings):
    return import_pair(logs, name, ImportSettings(**{"encoder": "hashing", "force": True} | settings))


def all_rows(name="p"):
    pair = find_stored(name)
    tables = {split: pd.read_parquet(Path(pair.folder, split, "rows.parquet")) for split in pair.sizes}
    return pd.concat(table.assign(split=split) for split, table in tables.items()).set_index("id").sort_index()


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
