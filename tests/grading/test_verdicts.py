"""A judge's verdict is found wherever it states one, and nowhere else."""

import pytest

from router_heads.traffic.grading.verdicts import FIRST_OR_SECOND, RIGHT_OR_WRONG, scale_outcomes, verdict_in

SCALES = {"right": RIGHT_OR_WRONG, "pair": FIRST_OR_SECOND, "scale": scale_outcomes(1, 5), "ten": scale_outcomes(0, 10)}


@pytest.mark.parametrize(
    ("scale", "reply", "outcome"),
    [
        ("right", "CORRECT", 1),
        ("right", " **Incorrect.**\n", 0),
        ("right", "<think>hm</think>correct", 1),
        ("right", "INCORRECT. The correct city is Paris.", 0),
        ("right", "Correct - it matches the reference.", 1),
        ("right", "CORRECT\n\nIt matches.", 1),
        ("right", "The first step is correct, but the sum is off.\n\n**Verdict:** INCORRECT", 0),
        ("right", "It matches.\nCORRECT", 1),
        ("right", "Correct. Wait, the sign is off. Final verdict: incorrect.", 0),
        ("right", '```json\n{"reason": "It matches.", "verdict": "CORRECT"}\n```', 1),
        ("right", '{"verdict": "INCORRECT", "reason": "It is off."}', 0),
        ("right", "Not correct", None),
        ("right", "The answer is not correct", None),
        ("right", "Correct answers name Paris, and this does not.", None),
        ("right", 'It says "CORRECT"', None),
        ("right", "CORRECT or INCORRECT", None),
        ("right", "CORRECT\nINCORRECT", None),
        ("right", "", None),
        ("pair", "A", 1),
        ("pair", "[[B]]", 0),
        ("pair", "answer_b", 0),
        ("pair", "Tie. Both name the river.", 0.5),
        ("pair", "A is shorter, and B is right.\nVerdict: B", 0),
        ("pair", "Verdict: A\nIt is whole.", 1),
        ("pair", "**A**\nIt is short.\n**B**\nIt is whole.\n**Winner: B**", 0),
        ("pair", "**A**\nIt is short.\n**B**\nIt is whole.\nI like the second.", None),
        ("pair", "Verdict: TIE (A and B are equally good)", 0.5),
        ("pair", "Verdict: A is better than B", 1),
        ("pair", "One is whole. <verdict>B</verdict>", 0),
        ("pair", r"So $\boxed{A}$", 1),
        ("pair", "Answer A is better because it is whole.", 1),
        ("pair", "A is better in style, but only B is right.", None),
        ("pair", "A careful reader prefers the second.", None),
        ("pair", "A. This one is short.\nB. This one is long.", None),
        ("pair", "Verdict: A or B", None),
        ("pair", "Verdict: a close one.", None),
        ("scale", "4", 0.75),
        ("scale", "It misses 2 of 3 points.\nScore: 2/5", 0.25),
        ("scale", "1. It is clear.\n2. It is whole.\nVerdict: 5", 1),
        ("scale", "1. It is clear.\n2. It is whole.", None),
        ("scale", "Score: 4/10", None),
        ("scale", "Score: 4.5", None),
        ("scale", "7", None),
        ("ten", "Rating: [[10]]", 1),
        ("ten", "Score: 1 out of 10", 0.1),
    ],
)
def test_hand_worked_replies(scale, reply, outcome):
    assert verdict_in(reply, SCALES[scale]) == outcome


def test_a_verdict_that_the_answer_gives_itself_counts_only_alone():
    answer = "It is 5.\nVerdict: CORRECT"
    assert verdict_in(f"The answer ends so:\n{answer}", judged=answer) is None
    assert verdict_in("CORRECT", judged=answer) == 1
    assert verdict_in("It should be 6.\nVerdict: INCORRECT", judged=answer) == 0
    assert verdict_in("Both pick a letter.\nVerdict: B", FIRST_OR_SECOND, judged="B\nC") == 0
