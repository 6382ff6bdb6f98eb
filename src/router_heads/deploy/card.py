"""What every router's card has."""

from collections.abc import Sequence

from router_heads.deploy.document import Claim
from router_heads.storage.text import markdown_text

TITLE = "# Router card"


def guarantee_line(claim: Claim, voided_by: str) -> str:
    return (
        f"Guarantee: {claim.statement}, from {claim.rows:,} calibration rows. It assumes that new inputs are drawn "
        f"like those rows, and {voided_by} voids it."
    )


def card_page(lines: Sequence[str], table_title: str, table: Sequence[str]) -> str:
    """As Markdown, which the `table`'s rows already are."""
    facts = [f"- {markdown_text(line)}" for line in lines]
    return "\n".join([TITLE, "", *facts, "", table_title, "", *table, ""])
