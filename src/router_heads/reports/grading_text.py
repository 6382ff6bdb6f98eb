"""What `grade` prints."""

import shlex

from router_heads.grading.results import Graded
from router_heads.reports.collection_text import bill_sentences
from router_heads.reports.commands import as_path
from router_heads.reports.text_table import TextTable, number

MOST_CAUSES = 5


def graded_parts(result: Graded) -> list[TextTable | str]:
    rows = [
        [model, f"{totals.graded:,}", f"{totals.missing:,}", number(totals.accuracy, ".1%")]
        for model, totals in result.models.items()
    ]
    ways = ", ".join(f"{way} ({count:,})" for way, count in result.graded_by.items())
    parts: list[TextTable | str] = [
        f"Graded by: {ways}.",
        TextTable(f"In {result.log}", ["Model", "Graded", "Missing", "Right"], rows),
    ]
    parts += [f"Missing for {count:,}: {cause}." for cause, count in list(result.missing.items())[:MOST_CAUSES]]
    parts += bill_sentences(result.bill, "The judge")
    parts += [f"Note: {note}" for note in result.notes]
    words = ["router-heads", "auto", as_path(result.log), "--name", "NAME"]
    return [*parts, f"Next: {shlex.join(words)}"]
