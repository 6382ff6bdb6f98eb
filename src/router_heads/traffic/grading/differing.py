"""Finds the answers that differ, and so need a judge: for a comparison with a reference model, or for an audit."""

from collections import defaultdict
from collections.abc import Sequence

from router_heads.data.importing.formats.answer_log import AGREED, NOT_COMPARED
from router_heads.data.importing.formats.decision_log import ROLE, SENT
from router_heads.features.agreement import CURRENT_RULE, agree, final_answers
from router_heads.features.answers.calls import canonical_calls
from router_heads.features.answers.statements import json_value
from router_heads.traffic.grading.answers import Answered, Answers

# What two answers must share to agree.
TEXT = "text"
RESULT = "result"


def are_equal(first: Answered, second: Answered) -> bool:
    """Tell whether two answers have the same text, are the same JSON, or make the same calls of a request's tools."""
    texts = str(first.answer).strip(), str(second.answer).strip()
    if texts[0] == texts[1]:
        return True
    # Without tools, a line that looks like a call is a part of some program, and the rest of that may differ.
    is_for_a_machine = "tools" in first.demands or all(json_value(text) is not None for text in texts)
    calls = canonical_calls(texts[0]) if is_for_a_machine else None
    return calls is not None and calls == canonical_calls(texts[1])


def _compared(log: Answers, positions: list[int]) -> list[int]:
    """Return the positions of those answers to one input that an audit compares.

    Of a served request, those are only the plan's and the reference model's, and only if the request was drawn at
    random.
    """
    rows = [log.rows[position].row for position in positions]
    if not log.is_served:
        return positions
    if not any(log.rows[position].is_drawn for position in positions):
        return []
    reference_models = {row["compared_with"] for row in rows if row.get("compared_with")}
    if not reference_models:  # an earlier release did not log it
        return positions
    plan_models = {row.get("would_keep") for row in rows} | {row["model"] for row in rows if row.get(ROLE) == SENT}
    return [
        position
        for position, row in zip(positions, rows, strict=True)
        if row["model"] in reference_models | plan_models
    ]


def _all_agree(answers: Sequence[Answered], by: str) -> bool:
    """Tell whether all the answers have the same text or, if `by` is RESULT, the same final result."""
    texts = list(dict.fromkeys(str(answered.answer).strip() for answered in answers))
    if len(texts) == 1 or by == TEXT:
        return len(texts) == 1
    results = final_answers(texts, CURRENT_RULE)
    return all(agree(results, results[[index] * len(texts)]).all() for index in range(len(texts)))


def left_ungraded(log: Answers, by: str) -> list[str | None]:
    """Return for each answer why it needs no grade, or None if it does or its call failed."""
    by_input = defaultdict[tuple[str, str], list[int]](list)
    for position, answered in enumerate(log.rows):
        if answered.answer is not None:
            by_input[answered.input, str(answered.row.get("sample"))].append(position)
    causes: list[str | None] = [None if answered.answer is None else NOT_COMPARED for answered in log.rows]
    for positions in by_input.values():
        compared = _compared(log, positions)
        if len(compared) > 1:
            cause = AGREED if _all_agree([log.rows[position] for position in compared], by) else None
            for position in compared:
                causes[position] = cause
    return causes
