from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture
def collect(cli, upstream):
    rows = [{"id": f"{row:03d}", "question": f"Add {row} and 1", "answer": row + 1, "model": "x"} for row in range(40)]
    pd.DataFrame(rows).to_csv("prompts.csv", index=False)
    Path("prices.csv").write_text("model,input,output\ntiny,1000,2000\nbig,10000,200000\n")  # 0.02 and 1.1 a call

    def run(*flags, prompts="prompts.csv", models=("tiny", "big")):
        return cli("collect", prompts, *upstream.flags(*models), "--out", "log.jsonl", "--json", *flags)

    return run
