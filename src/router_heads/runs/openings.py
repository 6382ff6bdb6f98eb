"""One entry of the log of a study's openings of test."""

from dataclasses import dataclass

from router_heads.storage.documents import Format
from router_heads.storage.typed import optional

OPENING_FORMAT = Format("router-heads test opening", 1, "It still counts as an opening of the test split.")


@dataclass(frozen=True)
class Opening:
    time: str
    by: str  # the command
    study: str
    pair: str  # or pool
    test_fingerprint: str
    # What had been chosen by then: for a pair all but the last, and for a pool the first and the last.
    selected: str | None = optional()
    fits: int | None = optional()
    fits_digest: str | None = optional()
    rule: object = optional()  # as JSON, which is only ever compared
    choice_digest: str | None = optional()
