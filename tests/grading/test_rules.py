import json
import zipfile

import numpy as np
import pytest

from router_heads.traffic.grading.rules import matches, rule_for

RIGHT_AND_WRONG = {
    ("choice", "B"): (
        ["B", "(b)", "B. Paris", "The answer is (B).", "**Answer:** B", r"\boxed{\text{B}}", "It must be (B), I think"],
        ["A", "Berlin", "The answer is (B). No, the answer is (C).", "(A) or (B)", "", "<think>answer is B</think>C"],
    ),
    ("choice", "A"): (["The answer is A because it is", "answer: A"], ["A cat.", "The answer is A matter of taste"]),
    ("numeric", "Add them.\n#### 1,250"): (
        ["1250", "$1,250.00", "5 * 250 = 1250", "The answer is 1250 apples, in 5 boxes.", r"\boxed{1{,}250} or 3"],
        ["125", "-1250", "1250 is too many; take 12", "I cannot say.", "12,50", "1/0", "9" * 5000],
    ),
    ("choice", "C"): (
        [
            "Option C is correct.",
            "### Final Answer\nC",
            "<answer>C</answer>",
            "Answer: c",
            "c) 11",
            "A. No\nC. Yes\nSo C is right.",
        ],
        ["C. 9 is not.\nB. 11 is prime.\nSo B is correct.", "C is correct only if x is even, so (A)."],
    ),
    ("numeric", "25"): (
        [
            "#### 1. Multiply\n#### 2. Add\nx = 25",
            "It is 25 m^2.",
            r"25 \text{m}^{2}",
            "She makes **$25** from 9 eggs.",
            "**Step 1:** 5 x 5 = 25",
        ],
        ["#### 25. Multiply\nx = 3", "**1. Add** then **2. Halve** 25 to get 12.5"],
    ),
    ("numeric", "0.5"): (["1/2", r"\frac{1}{2}", ".5", "5e-1", "The answer is 1 - 0.5 = 0.50"], ["0.51", "5"]),
    ("numeric", "-3"): (["−3", "It is -3."], ["3", "5-3"]),
    ("numeric", "12345678"): (["12,345,678"], ["12345679"]),
    ("exact", "The Beatles"): (["beatles.", "**The Beatles**", "The answer is The Beatles."], ["Not the Beatles", ""]),
    ("exact", "C++"): (["c++"], ["C", "C#"]),
    ("exact", "?"): (["?"], ["!", ""]),
    ("contains", "Paris"): (["It is Paris, of course."], ["A comparison"]),
    ("contains", "東京"): (["首都は東京です"], ["京都"]),
}


@pytest.mark.parametrize(("rule", "reference"), RIGHT_AND_WRONG)
def test_hand_worked_answers(rule, reference):
    right, wrong = RIGHT_AND_WRONG[rule, reference]
    assert [answer for answer in right + wrong if matches(answer, reference, rule)] == right
    assert rule_for(reference) == rule.replace("contains", "exact")


def test_a_reference_of_another_kind_grades_nothing():
    assert [matches("B", "Paris", rule) for rule in ("choice", "numeric")] == [None, None]


def test_the_choice_rule_agrees_with_mmlu_pros_own_outcomes(shared):
    for path in (shared / "mmlu-pro").glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            rows = json.loads(archive.read(f"{path.stem}.json"))
        same = [
            matches(row["generated_text"], row["answer"], "choice") == (row["pred"] == row["answer"]) for row in rows
        ]
        assert np.mean(same) > 0.98
