from pathlib import Path

import pandas as pd
import pytest

from tests.protocol.test_thresholds import SCORES, WORKED

HEADER = "task,pair,objective,seed,validation_score25\n"


def test_score_gives_the_worked_example(cli):
    columns = {"score": SCORES, "small_correct": WORKED.small[:, 0], "large_correct": WORKED.large[:, 0] == 1}
    pd.DataFrame(columns).to_csv("v.csv", index=False)
    figures = cli("score", "--validation", "v.csv", "--test", "v.csv", "--json").json
    assert [figures[name] for name in ("validation_score25", "test_fixed_score25")] == pytest.approx([0.76, 0.75])
    assert "at least 0.5" in cli("score", "--validation", "v.csv").ok().out


def test_a_nan_score_is_refused_with_its_place(cli):
    Path("v.csv").write_text("score,small_correct,large_correct\n0.5,1,0\nNaN,1,1\n")
    cli("score", "--validation", "v.csv").refused("v.csv, row 3, column 'score'")


def test_summarize_reproduces_the_paper(cli, shared):
    paper = shared / "paper"
    summary = cli("summarize", paper / "per_fit.csv", "--baselines", paper / "pair_baselines.csv", "--json").json
    assert summary["selected"] == "four_difference"
    assert list(summary["counts"].values())[:4] == [13, 11, 10, 8]
    for row in pd.read_csv(paper / "objective_mean_std.csv").itertuples():
        published = {"mean": row.validation_score25_mean, "sd": row.validation_score25_std}
        assert summary["objectives"][row.method]["validation_score25"] == pytest.approx(published, abs=1e-8)


def test_summarize_refuses_a_repeated_cell_and_says_when_there_is_one_seed(cli):
    Path("runs.csv").write_text(HEADER + "t,p,gain,1,0.5\nt,p,gain.,1,0.6\n")
    cli("summarize", "runs.csv").refused("row 3", "p / gain / seed 1", "twice")
    Path("runs.csv").write_text(HEADER + "t,p,gain,1,0.5\nt,p,[/error],1,0.6\n")
    out = cli("summarize", "runs.csv").ok().out
    assert "Selected: [/error]" in out
    assert "one seed" in out
