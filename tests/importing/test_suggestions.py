"""A refusal offers only what could be an outcome, and a score of 0% or 100% gets a warning."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from router_heads.errors import InputError
from tests.support.logs import imported, write_lines

ROWS = np.arange(48)
RIGHT = {"tiny": ROWS % 2 == 0, "grand": ROWS % 4 != 0}
PROMPTS = [f"What is {row} plus one?" for row in ROWS]
SETTINGS = {"top_p": 1.0, "temperature": 0.0}
NO_OUTCOMES = {
    "top_p": np.where(ROWS % 2, 0.9, 1.0),
    "trial": ROWS % 2,
    "sampleIndex": ROWS % 2,
    "epoch": ROWS % 2,
    "tool_call_count": ROWS % 2,
    "num_errors": ROWS % 2,
    "latency_s": ROWS / 100,
    "price": ROWS / 100,
    "reasoning_tokens": ROWS % 2,
    "enabled": True,
}
IMPORT = ("import", "--name", "p", "--encoder", "hashing", "--json")
AS_PAIR_AND_POOL = pytest.mark.parametrize("flags", [(), ("--pool",)])


def write_models(columns_of):
    for model, right in RIGHT.items():
        frame = pd.DataFrame({"id": ROWS, "prompt": PROMPTS} | columns_of(right))
        write_lines(Path(f"{model}.jsonl"), frame.to_dict("records"))
    return ["tiny.jsonl", "grand.jsonl"]


def offered(refusal):
    """The arguments of each command in a refusal."""
    refusal.refused()
    return [shlex.split(line)[1:] for line in refusal.err.splitlines() if line.startswith("  router-heads ")]


def right_answers(made):
    if "results" in made and "models" in made:
        return [made["results"][model]["right"] for model in RIGHT]
    both, rescue, harm, _ = made["states"]
    return [both + harm, both + rescue]


@AS_PAIR_AND_POOL
def test_only_the_plausible_column_is_offered_and_its_command_gives_the_right_counts(cli, flags):
    files = write_models(lambda right: NO_OUTCOMES | {"merit": right * 1.0})
    (command,) = offered(cli(*IMPORT, *files, *flags))
    assert command[-2:] == ["--outcome", "merit"]
    assert right_answers(cli(*command).json) == [24, 36]


def test_a_column_where_lower_is_right_is_offered_with_its_scale(cli):
    (command,) = offered(cli(*IMPORT, *write_models(lambda right: {"wrong": 1 - right}), "--pool"))
    assert right_answers(cli(*command).json) == [24, 36]


def test_no_command_reads_true_as_right_where_it_means_wrong(cli):
    assert not offered(cli(*IMPORT, *write_models(lambda right: {"wrong": ~right}), "--pool"))


def test_a_column_that_is_constant_for_one_model_only_is_offered(cli):
    files = write_models(lambda right: {"fixed": right & (right.sum() > 24)})
    assert offered(cli(*IMPORT, *files, "--pool"))[0][-1] == "fixed"


@AS_PAIR_AND_POOL
@pytest.mark.parametrize("settings", [SETTINGS, SETTINGS | {"mirostat": 0, "echo": False}])
def test_an_ungraded_log_gets_commands_that_grade_it(cli, flags, settings):
    files = write_models(
        lambda right: {
            "configs": [settings] * len(ROWS),
            "output": [[f"The answer is {number}."] for number in ROWS + 2 - right],
            "answer": ROWS + 1,
        }
    )
    commands = offered(cli(*IMPORT, *files, *flags))
    assert [command[:2] for command in commands] == [["grade", file] for file in files]
    for command in commands:
        cli(*command).ok()
    graded = [command[command.index("--out") + 1] for command in commands]
    assert right_answers(cli(*IMPORT, *graded, *flags).json) == [24, 36]


def test_a_models_own_answer_is_not_offered_as_its_reference(cli):
    files = write_models(lambda right: {"response": "Let me see.", "answer": ROWS + 2 - right, **NO_OUTCOMES})
    refusal = cli("auto", *files, "--name", "p", "--encoder", "hashing")
    refusal.refused("router-heads grade", "--judge")
    assert not offered(refusal)


def test_trials_are_taken_for_neither_a_model_nor_a_rating(cli):
    for model, right in RIGHT.items():
        rows = [{"task_id": int(row), "merit": float(right[row]), "trial": trial} for row in ROWS for trial in range(4)]
        write_lines(Path(f"{model}.jsonl"), rows)
    for flags, words in [((), "'merit'"), (("--outcome", "trial"), "does not hold outcomes")]:
        refusal = cli(*IMPORT, "tiny.jsonl", "grand.jsonl", "--pool", *flags)
        refusal.refused(words)
        assert not offered(refusal)


def test_in_a_wide_table_settings_are_no_models_and_a_constant_is_never_offered(cli):
    wide = pd.DataFrame({"id": ROWS, "prompt": PROMPTS, **RIGHT, "top_p": 0.9, "epoch": ROWS % 5})
    assert imported(wide, pool=True)["models"] == ["tiny", "grand"]
    wide.assign(perfect=1, fluency=ROWS / 50).to_csv("wide.csv", index=False)
    refusal = cli(*IMPORT, "wide.csv", "--pool", "--force")
    refusal.refused("'perfect' never changes")
    models = [command[command.index("--models") + 1 :] for command in offered(refusal)]
    assert models == [["tiny", "grand"], ["tiny", "grand", "fluency"]]


def test_predicted_classes_are_not_offered_as_ratings(cli):
    pd.DataFrame({"prompt": PROMPTS, "small": ROWS % 5, "large": ROWS % 5, "label": ROWS % 5}).to_csv("classes.csv")
    refusal = cli(*IMPORT, "classes.csv")
    refusal.refused("--label")
    assert not offered(refusal)


@pytest.mark.parametrize(
    ("columns", "settings", "words"),
    [
        ({"a": 0, "b": 0}, {}, "No answer of 'a' or 'b' is right"),
        ({"a": RIGHT["tiny"], "b": 1}, {}, "No answer of 'b' is wrong"),
        (
            {"a": "It is 7.", "b": "7", "gold": "7"},
            {"label": "gold", "models": ["a", "b"]},
            "No prediction of 'a' equals",
        ),
        ({**RIGHT, "trial": ROWS % 2}, {}, "'trial' is read as an outcome"),
    ],
)
def test_a_pool_that_may_be_misread_imports_with_a_warning(columns, settings, words):
    made = imported(pd.DataFrame({"id": ROWS, "prompt": PROMPTS} | columns), pool=True, **settings)
    assert words in " ".join(made["warnings"])


@pytest.mark.parametrize("models", [{"pool": True, "models": ["a", "b"]}, {"small": "a", "large": "b"}])
def test_labels_that_match_no_prediction_of_any_model_are_refused(models):
    log = pd.DataFrame({"id": ROWS, "prompt": PROMPTS, "a": "It is 7.", "b": "Surely 7.", "gold": "7"})
    with pytest.raises(InputError, match="router-heads grade"):
        imported(log, label="gold", **models)


def test_a_sound_pool_has_no_such_warning():
    assert imported(pd.DataFrame({"id": ROWS, "prompt": PROMPTS} | RIGHT), pool=True)["warnings"] == []
