"""A judge for free text: comparisons, rubrics, the checks of the judge, and the bounds of its bill."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.support.gateways import chance, fair_verdict, good_answer, merit, models_and_judge, shown_to_judge
from tests.support.logs import write_lines
from tests.support.servers import lines_of
from tests.support.upstreams import whole

AGAINST = ("--against", "grand")
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]


def answers(inputs=120, **columns):
    """Of every six answers of `tiny`, one is worse, one better, one the same text, and three as good."""
    for number in range(inputs):
        prompt = f"Tell me of island {number}."
        tiny = ["No idea.", good_answer(prompt), good_answer(prompt), *[good_answer(prompt, "Well.")] * 3][number % 6]
        grand = "I would rather not." if number % 6 == 1 else good_answer(prompt)
        shared = {"id": f"i{number}", "prompt": prompt} | {name: cell(number) for name, cell in columns.items()}
        yield shared | {"model": "tiny", "response": tiny, "cost": 1}
        yield shared | {"model": "grand", "response": grand, "cost": 50}


@pytest.fixture
def grade(cli, upstream):
    Path("prices.csv").write_text("model,call\njudge,1\n")

    def run(*flags, rows=None, judge=fair_verdict, out="graded.jsonl"):
        upstream.says = models_and_judge(judge)
        write_lines(Path("log.jsonl"), answers() if rows is None else rows)
        return cli(
            "grade", "log.jsonl", "--judge", f"judge={upstream.url}", "--prices", "prices.csv", "--out", out, *flags
        )

    return run


def outcomes(model):
    return [line["correct"] for line in lines_of("graded.jsonl") if line["model"] == model]


@pytest.mark.parametrize("flags", [(), ("--both-orders",), ("--reasons",)])
def test_an_answer_is_worse_as_good_or_better_whichever_is_shown_first(grade, upstream, flags):
    def judge(body):
        wants_reasons = "Give your reasons" in body["messages"][0]["content"]
        return f"A is one, and B the other.\nVerdict: {fair_verdict(body)}" if wants_reasons else fair_verdict(body)

    expected = grade(*AGAINST, *flags, "--dry-run", "--json").json["estimates"]["judge"]
    assert not upstream.seen
    result = grade(*AGAINST, *flags, "--json", judge=judge).json
    assert outcomes("tiny") == [0, 1, 0.5, 0.5, 0.5, 0.5] * 20
    assert outcomes("grand") == [0.5] * 120
    assert result["models"]["tiny"]["compared"] == {"worse": 20, "as_good": 80, "better": 20}
    paid = sum(line.get("judge_cost", 0) for line in lines_of("graded.jsonl"))
    assert len(upstream.seen) == expected["calls"] == expected["cost"] == result["spent"] == paid
    assert len(upstream.seen) == (200 if "--both-orders" in flags else 100 + 20) + 20 + 10
    shown = [shown_to_judge(seen.body) for seen in upstream.seen]
    assert all(each["answer_a"] != each["answer_b"] for each in shown)
    assert (
        0.35 < pd.Series([each["answer_a"].startswith("Well") for each in shown if "Well" in str(each)]).mean() < 0.65
    )
    assert not any(name in json.dumps(seen.body["messages"]) for seen in upstream.seen for name in ("tiny", "grand"))
    grade(*AGAINST, *flags, judge=judge).ok()
    assert len(upstream.seen) == expected["calls"]


def test_equal_tool_calls_need_no_call_and_the_judge_sees_the_tools(grade, upstream):
    def pair(name, first, second, **columns):
        asked = {"id": name, "prompt": f"Ask of {name}."} | columns
        return [asked | {"model": "tiny", "response": first}, asked | {"model": "grand", "response": second}]

    rows = [
        *answers(30),
        *pair(
            "same",
            'I will look.\nweather({"days": 2.0, "town": "Oslo"})',
            'weather({"town":"Oslo","days":2})',
            tools=TOOLS,
        ),
        *pair("other", 'weather({"town": "Bergen"})', 'weather({"town": "Oslo"})', tools=TOOLS),
        *pair("json", '{"a": 1, "b": 2}', '{"b":2,"a":1}'),
        *pair("code", 'x = 1\nprint({"a": 1})', 'x = 2\nprint({"a": 1})'),
    ]
    grade(*AGAINST, rows=rows).ok()
    ways = {line["id"]: line["graded_by"] for line in lines_of("graded.jsonl") if line["model"] == "tiny"}
    assert [ways[name].startswith("judge") for name in ("same", "other", "json", "code")] == [False, True, False, True]
    assert next(shown_to_judge(seen.body) for seen in upstream.seen if "Bergen" in str(seen.body))["tools"] == TOOLS


def test_a_failed_call_on_either_side_gives_no_outcome(grade):
    rows = list(answers())
    rows[0]["response"] = rows[7]["response"] = None
    grade(*AGAINST, rows=rows).ok()
    assert (outcomes("tiny")[:4], outcomes("grand")[:4]) == ([None, 1, 0.5, None], [0.5, 0.5, 0.5, None])


def _longer(body):
    shown = shown_to_judge(body)
    return "A" if len(shown["answer_a"]) > len(shown["answer_b"]) else "B"


@pytest.mark.parametrize(
    ("judge", "words"),
    [
        (lambda body: "A", "chose by position in 20 of the 20"),
        (lambda body: "TIE", "worse in only 0 of 20"),
        (_longer, "where 80% are needed"),
        (lambda body: fair_verdict(body).replace("TIE", "B"), "chose by position"),
        (lambda body: "They are both nice.", "could not be checked, since the judge's reply was no verdict"),
    ],
)
def test_a_judge_that_cannot_tell_is_refused_before_most_of_its_bill(grade, upstream, judge, words):
    rows = [row for row in answers() if int(row["id"][1:]) % 6 > 1]  # all equally good
    grade(*AGAINST, rows=rows, judge=judge).refused("Nothing can be proven", words)
    assert not Path("graded.jsonl").exists()
    assert len(upstream.seen) <= 70


@pytest.mark.parametrize("verdicts", [("A", "B"), ("A", "B", "TIE")])
def test_a_judge_that_is_pure_noise_never_passes(grade, verdicts):
    for seed in range(10):

        def noise(body, seed=seed):
            return verdicts[int(chance(seed, body["messages"]) * len(verdicts))]

        grade(*AGAINST, judge=noise, out=f"{seed}.jsonl").refused("Nothing can be proven")


def test_a_bias_for_length_is_reported_and_a_strong_one_refused(grade, cli):
    def wordy(share):
        return lambda body: fair_verdict(body).replace("TIE", _longer(body) if chance(body) < share else "TIE")

    assert grade(*AGAINST, "--json", out="fair.jsonl").json["judge_check"]["preferred_padding"] == {
        "count": 0,
        "of_all": 10,
    }
    grade(*AGAINST, judge=wordy(1), out="strong.jsonl").refused("merely repeats itself in 10 of 10")
    result = grade(*AGAINST, "--json", judge=wordy(0.3)).json
    assert result["judge_check"]["preferred_longer"]["count"] == result["judge_check"]["preferred_longer"]["of_all"]
    (warning,) = result["warnings"]
    assert "flatters a wordy model" in warning
    pool = cli("import", "graded.jsonl", "--pool", "--name", "wordy", "--encoder", "hashing", "--json").json
    assert warning in " ".join(pool["warnings"])


def test_a_judge_that_reasons_at_length_is_stopped_before_a_bill_that_was_not_announced(grade, upstream):
    Path("prices.csv").write_text("model,input,output\njudge,1,1\n")
    usage = {"prompt_tokens": 200, "completion_tokens": 3000}
    upstream.faults["judge"] = lambda body: whole({"content": fair_verdict(body)}, usage=usage)
    grade(*AGAINST).refused("Repeat the command to go on")
    assert len(upstream.seen) == 70
    expected = grade(*AGAINST, "--dry-run", "--json").json["estimates"]["judge"]["cost"]
    assert expected == pytest.approx(80 * 3200e-6, rel=0.05)
    grade(*AGAINST).ok()


def test_a_repeat_keeps_the_limit_and_the_verdicts_of_the_log_that_it_reads(grade, upstream, cli):
    grade(*AGAINST, "--limit", 50).ok()
    calls = len(upstream.seen)
    grade(*AGAINST).ok()
    cli("grade", "graded.jsonl", "--judge", f"judge={upstream.url}", *AGAINST, "--out", "again.jsonl").ok()
    assert len(upstream.seen) == calls
    assert [line["correct"] for line in lines_of("again.jsonl")] == [
        line["correct"] for line in lines_of("graded.jsonl")
    ]


def test_a_rubric_gives_outcomes_on_its_scale_and_is_checked_too(grade, upstream):
    Path("rubric.txt").write_text("10 is whole, and 2 is {beside} the point.")
    flags = ("--rubric", "rubric.txt", "--scale", 0, 10)
    grade(*flags, judge=lambda body: f"Score: {10 if merit(shown_to_judge(body), 'answer') else 2}/10").ok()
    assert outcomes("tiny")[:3] == [0.2, 1, 1]
    assert "2 is {beside} the point" in upstream.seen[0].body["messages"][0]["content"]
    grade(*flags, judge=lambda body: "10", out="kind.jsonl").refused("Nothing can be proven")


def test_a_judge_of_right_and_wrong_is_checked_when_asked(grade):
    notes = " ".join(grade(judge=lambda body: "CORRECT").ok().out.split())
    assert "the same grade" in notes
    assert "--check" in notes
    grade("--check", judge=lambda body: "CORRECT").refused("Nothing can be proven")
    grade(
        "--check", judge=lambda body: ["INCORRECT", "CORRECT"][merit(shown_to_judge(body), "answer")], out="b.jsonl"
    ).ok()


@pytest.mark.parametrize("bound", [("--limit", 62), ("--max-cost", 100, "--max-tokens", 5, "--concurrency", 1)])
def test_a_limit_or_the_cap_leaves_a_fair_sample_of_whole_conversations(grade, upstream, cli, bound):
    rows = list(answers(session=lambda number: f"s{number // 3}"))
    grade(*AGAINST, *bound, rows=rows).ok()
    graded = pd.DataFrame(lines_of("graded.jsonl"))
    fair = graded[graded["fair"]]
    assert set(fair["session"].value_counts()) == {6}
    assert fair["correct"].notna().all()
    assert len(fair) == 120 if "--limit" in bound else 0 < len(fair) < 240
    assert fair["id"].nunique() < 120
    pool = cli("import", "graded.jsonl", "--pool", "--name", "some", "--encoder", "hashing", "--json").json
    assert not any("lack" in warning for warning in pool["warnings"])
    grade(*AGAINST, "--limit", "all", rows=lines_of("graded.jsonl")).ok()
    assert all(line["fair"] for line in lines_of("graded.jsonl"))
    assert len({json.dumps(seen.body["messages"]) for seen in upstream.seen}) == len(upstream.seen)


def test_a_cap_that_ends_before_the_checks_proves_nothing(grade):
    grade(*AGAINST, "--max-cost", 30, "--max-tokens", 5).refused("could not be checked, since --max-cost")


@pytest.mark.parametrize("where", ["in the log", "in a file", "without models", "of both answers"])
def test_own_grades_are_compared_with_the_judges(grade, where):
    """The user agrees on inputs 0, 1 and 3, and holds 4 to be worse. The judge graded five in six of tiny's answers."""
    rows = list(answers())
    own = {0: "worse", 1: "Better", 3: "0,5", 4: 0}
    flags = ["--own-grades", "mine", "--json"]
    if where == "in the log":
        for number, cell in own.items():
            rows[2 * number]["mine"] = cell
    else:
        cells = [(f"i{number}", "tiny", cell) for number, cell in own.items()] + [("i5", "other", 0)]
        if where == "of both answers":
            both = {"i0": (0, 1), "i1": (1, 0), "i3": (1, 1), "i4": (0, 1)}
            cells = [(name, *each) for name, pair in both.items() for each in zip(("tiny", "grand"), pair, strict=True)]
        sheet = pd.DataFrame(cells, columns=["id", "model", "mine"])
        (sheet[:4][["id", "mine"]] if where == "without models" else sheet).to_csv("mine.csv", index=False)
        flags += ["--inputs", "mine.csv"]
    result = grade(*AGAINST, *flags, rows=rows).json["own_grades"]
    assert result == {"agreed": {"count": 3, "of_all": 4}, "shifts": {"tiny": pytest.approx(5 / 6 * -0.5 / 4)}}


@pytest.mark.parametrize("cells", [(True, False), (1, 0)])
def test_an_own_grade_of_right_or_wrong_is_not_taken_for_a_comparison(grade, cells):
    rows = list(answers())
    rows[0]["mine"], rows[2]["mine"] = cells
    grade(*AGAINST, "--own-grades", "mine", rows=rows).refused("does not say how that answer compares")


def test_own_grades_beside_a_log_of_the_reference_alone_are_refused(grade):
    Path("mine.csv").write_text("id,mine\ni0,worse\n")
    rows = [row for row in answers() if row["model"] == "grand"]
    grade(*AGAINST, "--inputs", "mine.csv", "--own-grades", "mine", rows=rows).refused("no grade of any answer")


def test_auto_takes_the_compared_model_as_its_reference_and_corrects_by_own_grades(grade, cli):
    """By the user, each second answer that the judge called as good is worse: 1 in 4 of all, or 12.5 points."""
    rows = list(answers(600))
    for number in range(240):
        own = [0, 1, None, *[0.5 * (number // 6 % 2)] * 3][number % 6]
        rows[2 * number]["mine"] = own
    grade(*AGAINST, "--own-grades", "mine", rows=rows).ok()
    flags = ("graded.jsonl", "--name", "free", "--encoder", "hashing", "--within", 10, "--direct")
    summary = cli("auto", *flags, "--json").json
    assert (summary["reference"], summary["against"]) == ("grand", "grand")
    assert summary["own_grades"]["shift"]["value"] == pytest.approx(-0.125)
    assert (summary["own_grades"]["graded"], summary["own_grades"]["agreed"]) == (200, 140)
    assert any("rates the plan higher" in warning for warning in summary["warnings"])
    text = " ".join(cli("auto", *flags).ok().out.split())
    assert "worse answers outnumber better ones by at most 20 in 100" in text
    assert "moves by −12.5 points" in text.replace("-", "−")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--against", "gand"), "grand"),
        (("--both-orders",), "--against"),
        (("--rubric", "rubrik.txt"), "rubrik.txt"),
        (("--scale", 1, 5), "--rubric"),
        (("--rubric", "Be good.", "--scale", 5, 1), "worst score"),
        ((*AGAINST, "--rubric", "Be good."), "cannot be combined with --against"),
        ((*AGAINST, "--limit", 0), "1 or more"),
        ((*AGAINST, "--own-grades", "prompt"), "worse, as good or better"),
        ((*AGAINST, "--own-grades", "mine"), "mine"),
    ],
)
def test_a_mistake_is_refused_before_any_call(grade, upstream, flags, words):
    grade(*flags).refused(words)
    assert not upstream.seen
