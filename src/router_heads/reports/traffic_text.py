"""What `collect` and `grade` print, and the estimate of a dry run."""

import shlex
from collections.abc import Collection
from pathlib import Path

from router_heads.reports.commands import as_path
from router_heads.reports.text_table import NOT_AVAILABLE, TextTable, number
from router_heads.storage.text import amount, counted, in_prose, points
from router_heads.traffic.collecting.results import CollectDryRun, Collected, ModelAnswers
from router_heads.traffic.collecting.spending import Bill, Estimate, total_cost
from router_heads.traffic.grading.results import Graded, GradeDryRun, JudgeCheck, OwnGrades, Tally

MOST_CAUSES = 5
_AFTER_A_DRY_RUN = "Next: repeat this command without --dry-run."


def _amount(value: float | None) -> str:
    return NOT_AVAILABLE if value is None else amount(value)


def _cost_cell(bill: Bill) -> str:
    """Return a bill's cost as a cell, which says "at least" if the cost of some calls is unknown."""
    if not bill.unknown_calls:
        return amount(bill.known)
    return f"at least {amount(bill.known)}" if bill.known else NOT_AVAILABLE


def _bill_sentences(bill: Bill, payee: str) -> list[str]:
    """Say what is known to have been spent and what is not. `payee` opens the first sentence, as "The judge" does."""
    is_partial = bool(bill.unknown_calls or bill.interrupted)
    sentences = []
    if bill.known:
        cost = f"at least {amount(bill.known)}" if is_partial else f"{amount(bill.known)} in all"
        failed = f", of which {amount(bill.failed)} went on failed calls" if bill.failed else ""
        sentences.append(f"{payee} has cost {cost}{failed}.")
    if bill.unknown_calls:
        unknown = (
            f"The cost of {counted(bill.unknown_calls, 'call')} is unknown, for lack of a price or a count of tokens."
        )
        if bill.allowance:
            unknown += f" --max-cost counts an estimate of {amount(bill.allowance)} for those calls."
        sentences.append(unknown)
    if bill.interrupted:
        sentences.append(
            "Calls that were open when a run was killed may have been billed. --max-cost counts "
            f"{amount(bill.interrupted)} for them."
        )
    return sentences


def _total(estimates: Collection[Estimate]) -> Estimate:
    """Return the sum of several models' estimates."""
    return Estimate(
        calls=sum(estimate.calls for estimate in estimates),
        input_tokens=sum(estimate.input_tokens for estimate in estimates),
        output_tokens=sum(estimate.output_tokens for estimate in estimates),
        cost=total_cost([estimate.cost for estimate in estimates]),
        most_cost=total_cost([estimate.most_cost for estimate in estimates]),
    )


def _estimate_row(model: str, estimate: Estimate) -> list[str]:
    counts = [f"{count:,}" for count in (estimate.calls, estimate.input_tokens, estimate.output_tokens)]
    return [model, *counts, _amount(estimate.cost), _amount(estimate.most_cost)]


def estimate_parts(result: CollectDryRun | GradeDryRun) -> list[TextTable | str]:
    """Return what a dry run prints: the calls left to make with their estimated cost, and what was spent so far."""
    spent = _bill_sentences(result.bill, "The work so far")
    if not result.estimates:
        return ["A dry run: no call is left to make.", *spent, _AFTER_A_DRY_RUN]
    total = _total(result.estimates.values())
    rows = [_estimate_row(model, estimate) for model, estimate in result.estimates.items()]
    rows.append(_estimate_row("All", total))
    header = ["Model", "Calls", "Tokens in", "Tokens out", "Cost", "At most"]
    note = "Tokens are estimates, and assume no caching. A model that reasons may cost several times as much."
    if total.cost is None:
        note += " To estimate the cost, give --prices or --config. For an upper bound, give --max-tokens too."
    elif total.most_cost is None:
        note += " For an upper bound on the cost, give --max-tokens."
    cost = "at an unknown cost" if total.cost is None else f"for about {amount(total.cost)}"
    answer = f"A dry run: the command would make {counted(total.calls, 'call')}, {cost}."
    return [answer, TextTable("The calls that are left to make", header, rows, note), *spent, _AFTER_A_DRY_RUN]


def _failures(causes: dict[str, int]) -> str:
    """Return the number of failed calls, with their causes in brackets."""
    return f"{sum(causes.values()):,} ({', '.join(causes)})" if causes else "0"


def _cached_cell(totals: ModelAnswers) -> str:
    """Return the number of cached input tokens, with their share of all input tokens."""
    if totals.cached_tokens is None or not totals.input_tokens:
        return NOT_AVAILABLE
    return f"{totals.cached_tokens:,} ({totals.cached_tokens / totals.input_tokens:.0%})"


def collected_parts(result: Collected) -> list[TextTable | str]:
    """Return what `collect` prints: each model's answers and cost, any warnings, and the `grade` command."""
    rows = [
        [model, f"{totals.answers:,}", _failures(totals.failed), f"{totals.with_logprob:,}", _cost_cell(totals.bill)]
        for model, totals in result.models.items()
    ]
    header = ["Model", "Answers", "Failed", "With a logprob", "Cost"]
    if any(totals.cached_tokens for totals in result.models.values()):
        header.append("Cached input tokens")
        rows = [[*row, _cached_cell(totals)] for row, totals in zip(rows, result.models.values(), strict=True)]
    answer_count = sum(totals.answers for totals in result.models.values())
    parts: list[TextTable | str] = [
        f"{result.log} has {counted(answer_count, 'answer')}. Calls made: {result.calls:,}.",
        f"Prompts in the fair sample: {result.fair_sample:,} of {result.prompts:,}.",
        TextTable(f"In {result.log}", header, rows),
        *_bill_sentences(result.bill, "The log"),
    ]
    counts_from_log = {model: totals.from_log for model, totals in result.models.items() if totals.from_log}
    parts += [
        f"Answers of {model} that came from your log, and were not requested again: {count:,}."
        for model, count in counts_from_log.items()
    ]
    parts += [
        f"Answers of {model} that are plainly unusable: {totals.unusable:,} of {totals.answers:,}."
        for model, totals in result.models.items()
        if totals.unusable
    ]
    if result.calls_left:
        parts.append(
            f"--max-cost stopped the run at {amount(result.spent)}, with {counted(result.calls_left, 'call')} left. "
            "Raise it to go on; a repeat without it has no cap."
        )
    parts += [f"Warning: {warning}" for warning in result.warnings]
    if not answer_count:
        return [
            *parts,
            "No model has answered, so there is nothing to grade yet.",
            "Next: check the failures, --limit and --max-cost, and repeat this command.",
        ]
    log = Path(result.log)
    graded_path = log.with_stem(f"{log.stem}-graded")
    grading_flags = ["--reference", "COLUMN"]
    if counts_from_log:
        grading_flags = [
            "--judge",
            "MODEL=BASE_URL",
            "--against",
            max(counts_from_log, key=counts_from_log.__getitem__),
            "--dry-run",
        ]
    else:
        parts.append("Without right answers, as for an agent's steps, grade with --judge in place of --reference.")
    words = ["router-heads", "grade", as_path(log), *grading_flags, "--out", as_path(graded_path)]
    return [*parts, f"Next: {shlex.join(words)}"]


def _grades_table(result: Graded) -> TextTable:
    """Return a table of each model's grades, with counts of worse, equal and better answers if they were compared."""
    header = ["Model", "Graded", "Missing", "Quality"]
    rows = [
        [model, f"{totals.graded:,}", f"{totals.missing:,}", number(totals.accuracy, ".1%")]
        for model, totals in result.models.items()
    ]
    if not result.against:
        return TextTable(f"In {result.log}", header, rows)
    for row, totals in zip(rows, result.models.values(), strict=True):
        row += [f"{count:,}" for count in (totals.compared or {}).values()]
    note = f"Each answer is compared with the answer of {result.against}, which has a quality of 50% by definition."
    return TextTable(f"In {result.log}", [*header, "Worse", "As good", "Better"], rows, note)


def _tally_words(tally: Tally) -> str:
    """Return a tally as in "3 of 10"."""
    return f"{tally.count:,} of {tally.of_all:,}"


def _check_sentences(check: JudgeCheck) -> list[str]:
    """Return the sentences on the judge's check: the controls that it caught, and its bias by position and length."""
    caught = _tally_words(check.controls_caught)
    sentences = [f"The judge passed its check: it saw that a control answer was worse in {caught} cases."]
    if check.followed_position.of_all:
        hidden = " Those count as ties on average, which hides some losses." if check.followed_position.count else ""
        sentences.append(
            f"The judge chose by position in {_tally_words(check.followed_position)} pairs shown in both "
            f"orders.{hidden}"
        )
    biases = []
    if check.preferred_padding.of_all:
        biases.append(f"an answer that merely repeats itself in {_tally_words(check.preferred_padding)} cases")
    if check.preferred_longer.of_all:
        biases.append(f"the longer answer in {_tally_words(check.preferred_longer)} pairs that it told apart")
    return [*sentences, f"As for length, it preferred {', and '.join(biases)}."] if biases else sentences


def _user_grades_sentence(user_grades: OwnGrades) -> str:
    """Describe how often the judge agrees with the user's grades, and how those move each model's quality."""
    if not user_grades.agreed.of_all:
        return "You graded none of the answers that the judge graded."
    shifts = in_prose([f"{points(shift)} points for {model}" for model, shift in user_grades.shifts.items()])
    return (
        f"The judge agrees with {_tally_words(user_grades.agreed)} of your own grades. By your grades, the quality "
        f"moves by {shifts}. `auto` says what that means for the plan."
    )


def graded_parts(result: Graded) -> list[TextTable | str]:
    """Return what `grade` prints: the grades, the judge's check and cost, any warnings, and the next command."""
    graders = ", ".join(f"{grader} ({count:,})" for grader, count in result.graded_by.items())
    parts: list[TextTable | str] = [
        f"{result.log} has {counted(sum(result.graded_by.values()), 'graded answer')}.",
        f"Graded by: {graders or 'nothing, since no answers differ'}.",
    ]
    if result.models:
        parts.append(_grades_table(result))
    if result.judge_check:
        parts += _check_sentences(result.judge_check)
    if result.own_grades:
        parts.append(_user_grades_sentence(result.own_grades))
    if result.left_ungraded:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in result.left_ungraded.items())
        parts.append(f"Answers that needed no grade: {causes}.")
    parts += [f"Grades missing for {count:,}: {cause}." for cause, count in list(result.missing.items())[:MOST_CAUSES]]
    parts += _bill_sentences(result.bill, "The judge")
    parts += [f"Note: {note}" for note in result.notes]
    parts += [f"Warning: {warning}" for warning in result.warnings]
    words = ["router-heads", "auto", as_path(result.log), "--name", "NAME"]
    if result.is_served:
        words = ["router-heads", "audit", as_path(result.log)]
    elif not result.models:  # only the answers that differ were graded
        words = ["router-heads", "audit", as_path(result.log), "--router", "DIR"]
    return [*parts, f"Next: {shlex.join(words)}"]
