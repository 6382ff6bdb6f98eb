"""Files that are joined on an id must agree on the input."""

import pytest

from router_heads import InputError
from tests.support.logs import imported, make_log


def _files(small=lambda prompts: prompts, large=lambda prompts: prompts):
    log = make_log()
    for model, change in (("small", small), ("large", large)):
        log[["id"]].assign(prompt=change(log.prompt), correct=log[model]).to_csv(f"{model}.csv", index=False)
    return ["small.csv", "large.csv"]


@pytest.mark.parametrize("pool", [False, True])
def test_ids_that_stand_for_other_inputs_are_refused_also_when_rows_may_be_dropped(pool):
    files = _files(large=lambda prompts: prompts[::-1].to_numpy())
    with pytest.raises(InputError, match="(?s)120 ids stand for different inputs.*--id prompt.*--trust-ids"):
        imported(files, pool=pool, drop_bad_rows=True)
    assert imported(files, pool=pool, trust_ids=True)["rows"] == 120


@pytest.mark.parametrize(
    ("small", "large"),
    [
        (lambda p: p, lambda p: p.str.upper()),
        (lambda p: p, lambda p: "Examples first.\n" + p.shift(fill_value="") + "\n" + p),
        (lambda p: "[INST] " + p + " [/INST]", lambda p: "<|user|>" + p + "<|assistant|>"),
    ],
    ids=["case", "few-shot", "templates"],
)
def test_each_model_may_wrap_the_input_in_its_own_way(small, large):
    assert imported(_files(small, large))["states"] == imported(make_log())["states"]


def test_a_stray_other_input_is_named_or_dropped():
    files = _files(large=lambda prompts: prompts.mask(prompts.index == 3, prompts + "7"))
    with pytest.raises(InputError, match="large.csv, row \\d+, column 'id': '003' is an id that stands for another"):
        imported(files)
    assert imported(files, drop_bad_rows=True)["rows"] == 119


def test_a_table_of_inputs_must_agree_too():
    log = make_log()
    with pytest.raises(InputError, match="stand for different inputs"):
        imported(log, inputs=log[["id"]].assign(prompt=log.prompt[::-1].to_numpy()))


def test_an_answer_in_the_text_may_differ():
    log = make_log()
    parts = [log[["id", "prompt"]].assign(response=model, correct=log[model]) for model in ("small", "large")]
    assert imported(parts, text=["prompt", "response"])["rows"] == 120
