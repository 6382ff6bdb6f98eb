"""What `grade --reference` makes of answers, of references, and of the files that hold them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.conftest import ROOT, run_python
from tests.support.logs import write_lines
from tests.support.servers import lines_of
from tests.support.upstreams import Said, prompt_of

HERE = Path(__file__).parent
CITIES = ["Rome", "Paris", "Oslo", "Bern"]


def _grade(cli, *flags, log="log.jsonl"):
    return cli("grade", log, "--reference", "answer", "--out", "graded.jsonl", "--json", *flags)


def _outcomes(cli, *flags, log="log.jsonl"):
    _grade(cli, *flags, log=log).ok()
    return [line["correct"] for line in lines_of("graded.jsonl")]


def _log(*pairs):
    write_lines(Path("log.jsonl"), [{"answer": reference, "response": response} for reference, response in pairs])


def _multiple_choice(*rows):
    """As `collect` writes it, with the choices lettered in the prompt."""
    lines = []
    for number, (choices, reference, response) in enumerate(rows):
        lettered = "".join(f"\n{letter}. {choice}" for letter, choice in zip("ABCD", choices, strict=False))
        lines.append({"prompt": f"Question {number}{lettered}", "answer": reference, "response": response})
    write_lines(Path("log.jsonl"), lines)


def test_the_model_labelled_answers_get_their_outcomes(cli):
    """Among them is 9^{9^{9^9}}, which no machine can work out. Formulas after it must still be compared."""
    Path("log.jsonl").write_bytes(
        b"".join((HERE / name).read_bytes() for name in ("answers.jsonl", "more_answers.jsonl"))
    )
    _grade(cli).ok()
    graded = lines_of("graded.jsonl")
    assert [(line["answer"], line["response"]) for line in graded if line["correct"] != line["should_be"]] == []


def test_no_text_of_a_formula_is_compiled():
    formulas = [r"\frac{123457}{3} + 0.5", r"\begin{pmatrix} 123457 \\ x \end{pmatrix}", r"\text{print(123457)} + 1"]
    program = (
        "import sys; from router_heads.traffic.grading import maths_worker\n"
        "sys.addaudithook(lambda event, given: event == 'compile' and '123457' in str(given) and print('RUN'))\n"
        "maths_worker.main(60, 1e-6)"
    )
    lines = "".join(json.dumps([formula, f"{formula} "]) + "\n" for formula in formulas)
    assert run_python("-c", program, input=lines).ok().out.split() == ["ready", "1", "1", "1"]


def test_a_list_of_numbers_is_one_value_unless_the_column_holds_lists_of_references(cli):
    _log(("[0, 5]", "5"), ("[0, 5]", r"\boxed{[0,5]}"), ([0, 5], "5"), ("['NYC', 'New York']", "nyc"), ("7", "7"))
    assert _outcomes(cli) == [0, 1, 1, 1, 1]
    pd.DataFrame({"answer": [[3], [4, 5]], "response": [3, 5]}).to_csv("log.csv", index=False)
    assert _outcomes(cli, log="log.csv") == [1, 1]


def test_a_column_that_shows_its_decimal_commas_is_read_with_them(cli):
    _log(("2,5", "2.5"), ("0,75", "Es sind 0,75 kg."), ("1,250", "1.25"), ("1.250", "1250"), ("2,5", "25"))
    assert _outcomes(cli) == [1, 1, 1, 1, 0]


def test_a_comma_that_may_be_a_decimal_mark_never_makes_a_right_answer_wrong(cli):
    _log(("2,5", "2.5"), ("2,5", "7"), ("3", "3"))
    assert "--rule numeric" in next(iter(_grade(cli).json["missing"]))
    assert (_outcomes(cli), _outcomes(cli, "--rule", "numeric")) == ([None, None, 1], [1, 0, 1])
    _log(("2,5", r"\boxed{2, 5}"), ("2,5", "2"))
    assert _outcomes(cli) == [1, 0]
    _log(("1,250", "1.25"), ("2,500", "2500"))
    assert _outcomes(cli) == [None, 1]
    _log(("1,250", "1.25"), ("0.5", "1/2"))
    assert _outcomes(cli) == [0, 1]


@pytest.mark.parametrize(
    "references", [[0, 1, 2], [4, 2, 3], ["Rome", "Paris", "oslo"], ["A", "2", "0"], ["0.0", "1.0", "2.0"]]
)
def test_a_reference_may_be_an_index_or_the_text_of_a_choice(cli, references):
    first = "D" if references[0] == 4 else "A"
    second = "C" if references[1] == "2" else "The answer is Paris."
    _multiple_choice(*zip([CITIES] * 3, references, [first, second, "(B) Paris"], strict=True))
    assert _outcomes(cli) == [1, 1, 0]


def test_a_choice_that_is_a_number_is_not_taken_for_an_index(cli):
    _multiple_choice((["4", "3", "2", "1"], 1, "D"), (["10", "2", "30", "40"], 30, "C"), (["5", "0", "7", "9"], 0, "A"))
    assert _outcomes(cli) == [1, 1, 0]
    _multiple_choice((["4", "3", "2", "1"], 0, "A"), (["10", "2", "30", "40"], 2, "C"), (["5", "0", "7", "9"], 1, "0"))
    assert _outcomes(cli) == [1, 1, 1]


def test_references_that_do_not_show_which_choice_they_name_are_refused(cli):
    _multiple_choice((CITIES, 1, "B"), (CITIES, 2, "C"))
    _grade(cli).refused("0 or 1", "as letters")
    _multiple_choice((["3", "2", "1", "0"], 0, "A"), (["3", "2", "1", "0"], 2, "C"))
    _grade(cli).refused("text of one of the choices", "as letters")
    _log((0, "A"), (1, "B"), (2, "The answer is C."))
    _grade(cli).refused("no `choices` column")


def _numbered(references, responses, choices=CITIES, *, has_columns=False):
    prompt = "Which?" + "".join(f"\n{number}. {choice}" for number, choice in enumerate(choices, 1))
    columns = {f"option{number}": choice for number, choice in enumerate(choices, 1) if has_columns}
    rows = zip(references, responses, strict=True)
    write_lines(
        Path("log.jsonl"), [{"prompt": prompt, "answer": right, "response": said} | columns for right, said in rows]
    )


@pytest.mark.parametrize("references", [[1, 2, 3, 2], [0, 1, 2, 1], list("ABCB"), ["Rome", "Paris", "Oslo", "Paris"]])
def test_choices_may_be_numbered_in_the_prompt(cli, references):
    _numbered(references, ["1. Rome", "The answer is **2. Paris**.", "2. Paris", "1. Rome\n2. Paris\n3. Oslo"])
    assert _outcomes(cli) == [1, 1, 0, 0]
    _numbered(references, ["1", "Paris", "Answer: 2", "2. Oslo"], has_columns=True)
    assert _outcomes(cli) == [1, 1, 0, 0]


def test_numbered_steps_are_no_choices(cli):
    _numbered([0, 1, 2], ["0", "2", "It is 2."], ["Think.", "Check.", "Answer."])
    assert _outcomes(cli) == [1, 0, 1]


@pytest.mark.parametrize("references", [[0, 1, 2], [1, 2, 4], ["Rome", "Paris", "Oslo"]])
@pytest.mark.parametrize(
    "columns",
    [
        {f"option{number}": city for number, city in enumerate(CITIES, 1)},
        {f"answer_{letter}": city for letter, city in zip("abcd", CITIES, strict=True)},
        {"endings": CITIES},
    ],
)
def test_lettered_choices_may_stand_in_any_columns(cli, references, columns):
    _multiple_choice(*zip([CITIES] * 3, references, ["A. Rome", "B", "A"], strict=True))
    write_lines(Path("log.jsonl"), [line | columns for line in lines_of("log.jsonl")])
    assert _outcomes(cli) == [1, 1, 0]


def test_a_letter_with_the_text_of_another_choice_is_wrong(cli):
    _multiple_choice((CITIES, "B", "B. Oslo"), (CITIES, "C", "B. Oslo"), (CITIES, "B", "B. Paris"))
    assert _outcomes(cli) == [0, 0, 1]


def test_a_reference_that_names_no_choice_is_missing(cli):
    _multiple_choice((CITIES, -1, "A"), (CITIES, 0, "A"), (CITIES, 1, "B"), (CITIES, 2, "B"))
    assert _outcomes(cli) == [None, 1, 1, 0]
    _multiple_choice((CITIES, 7, "A"), (CITIES, 8, "A"), (CITIES, 9, "B"))
    _grade(cli).refused("names none of the choices")


def test_what_collect_lettered_is_graded_and_judged_by_its_index(cli, upstream):
    rows = [{"question": f"Question {number}", "choices": CITIES, "answer": number} for number in range(3)]
    write_lines(Path("prompts.jsonl"), rows)
    upstream.says = lambda model, body: Said("CORRECT" if model == "judge" else "B")
    cli(
        "collect",
        "prompts.jsonl",
        "--text",
        "question",
        "--text",
        "choices",
        *upstream.flags("m"),
        "--out",
        "log.jsonl",
    ).ok()
    _grade(cli).ok()
    assert {line["answer"]: line["correct"] for line in lines_of("graded.jsonl")} == {0: 0, 1: 1, 2: 0}
    _grade(cli, "--judge", f"judge={upstream.url}").ok()
    shown = {json.loads(prompt_of(seen.body))["references"][0] for seen in upstream.seen if seen.model == "judge"}
    assert shown == {"A. Rome", "B. Paris", "C. Oslo"}


def _sums(path, order, prompt="What is {} plus 1?", **columns):
    rows = [{"id": row, "prompt": prompt.format(number)} for row, number in enumerate(order)]
    [(name, wording)] = columns.items()
    write_lines(Path(path), [row | {name: wording.format(number + 1)} for row, number in zip(rows, order, strict=True)])


def test_inputs_whose_ids_stand_for_other_prompts_are_joined_on_the_prompt_or_refused(cli):
    _sums("log.jsonl", range(6), response="It is {}.")
    _sums("inputs.jsonl", [5, 4, 3, 2, 1, 9], answer="{}")
    assert "joined on the prompt" in _grade(cli, "--inputs", "inputs.jsonl").json["notes"][0]
    assert _outcomes(cli, "--inputs", "inputs.jsonl") == [None, 1, 1, 1, 1, 1]
    _sums("inputs.jsonl", range(6), "What follows {}?", answer="{}")
    _grade(cli, "--inputs", "inputs.jsonl").refused("different prompts", "What follows 0?", "--trust-ids")
    assert _outcomes(cli, "--inputs", "inputs.jsonl", "--trust-ids") == [1] * 6


def test_inputs_are_joined_on_the_id_through_a_template_and_never_on_a_prompt_with_two_references(cli):
    _sums("log.jsonl", range(3), "Be brief.\nWhat is {} plus 1?\nAnswer:", response="{}")
    _sums("inputs.jsonl", range(3), answer="{}")
    assert _outcomes(cli, "--inputs", "inputs.jsonl") == [1, 1, 1]
    write_lines(Path("log.jsonl"), [{"prompt": prompt, "response": "1"} for prompt in "ab"])
    pd.DataFrame({"prompt": list("aabb"), "answer": [1, 2, 1, 1]}).to_csv("inputs.csv", index=False)
    assert _outcomes(cli, "--inputs", "inputs.csv") == [None, 1]


def test_inputs_whose_ids_repeat_are_refused_for_that(cli):
    _sums("log.jsonl", range(2), response="{}")
    pd.DataFrame({"id": [0, 1, 0, 1], "answer": [1, 2, 3, 4]}).to_csv("inputs.csv", index=False)
    _grade(cli, "--inputs", "inputs.csv").refused("several rows", "one row for each id")
    pd.DataFrame({"id": [0, 1, 0], "answer": [1, 2, 3]}).to_csv("inputs.csv", index=False)
    assert _grade(cli, "--inputs", "inputs.csv").json["notes"][0].endswith("for 1 answer.")


def test_an_openai_batch_is_graded_by_its_references_or_judged_with_its_requests(cli, upstream):
    shutil.copytree(ROOT / "tests/importing/cases/openai_batch", ".", dirs_exist_ok=True)
    for model, accuracy in (("tiny", 6 / 12), ("grand", 9 / 12)):
        result = cli(
            "grade",
            f"{model}.jsonl",
            "--reference",
            "answer",
            "--inputs",
            "answers.csv",
            "--out",
            f"{model}.csv",
            "--json",
        ).json
        assert result["models"][model]["accuracy"] == pytest.approx(accuracy)
    assert pd.read_csv("tiny.csv")["correct"].isna().sum() == 1
    upstream.says = lambda model, body: Said(
        "INCORRECT" if json.loads(prompt_of(body))["answer"] == "99" else "CORRECT"
    )
    for model in ("tiny", "grand"):
        judge = ("--judge", f"judge={upstream.url}", "--inputs", "requests.jsonl")
        cli("grade", f"{model}.jsonl", *judge, "--out", f"judged-{model}.jsonl").ok()
    assert all("What is twice" in json.loads(prompt_of(seen.body))["request"] for seen in upstream.seen)
    pool = ("judged-tiny.jsonl", "judged-grand.jsonl", "--pool", "--name", "p", "--encoder", "hashing", "--json")
    assert sorted(cli("import", *pool).json["models"]) == ["grand", "tiny"]
    _grade(cli, log="requests.jsonl").refused("--inputs")


def test_a_batchs_failed_lines_are_missing_and_its_tool_calls_and_reasoning_tokens_are_kept(cli):
    def line(name, status, **body):
        return {"id": "b", "custom_id": name, "answer": "4", "response": {"status_code": status, "body": body}}

    def chat(name, reason, **message):
        usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 61}
        return line(name, 200, model="m", choices=[{"message": message, "finish_reason": reason}], usage=usage)

    call = {"function": {"name": "add", "arguments": "{}"}}
    lines = [chat("a", "stop", content="4"), chat("b", "error", content="3"), line("c", 500, error={"message": "no"})]
    write_lines(Path("log.jsonl"), [*lines, chat("d", "tool_calls", content=None, tool_calls=[call])])
    assert _outcomes(cli) == [1, None, None, 0]
    graded = lines_of("graded.jsonl")
    assert (graded[0]["id"], graded[0]["output_tokens"], graded[3]["response"]) == ("a", 51, "add({})")
