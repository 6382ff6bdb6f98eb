"""Where a stored pair or pool came from.

Release 0.1 stratified by outcome, and neither it nor 0.2 kept conversations whole. What they stored keeps its splits.
"""

from dataclasses import dataclass

from router_heads.storage.typed import optional

CARVED_NOTE = "Validation or calibration rows that the split column lacks were taken from train."
RENEW = "To renew it, repeat its import command with --force, and train again."
SPLIT_CONVERSATIONS = (
    "An earlier release split these rows without keeping conversations whole. A router can then recognise a "
    f'conversation that it was trained on, which flatters test figures and can turn noise into "route". {RENEW}'
)


@dataclass(frozen=True)
class Provenance:
    format: str | None = optional()
    credit: str | None = optional()
    columns: dict[str, list[str]] | None = optional()  # by role; only where it was made from logs
    dropped: dict[str, int] | None = optional()  # rows, by reason
    notes: list[str] | None = optional()
    blind_split: bool | None = optional()
    whole_conversations: bool | None = optional()  # whether the split looked for conversations

    @property
    def before_blind_splits(self) -> bool:
        return self.columns is not None and not self.blind_split

    @property
    def before_whole_conversations(self) -> bool:
        return self.columns is not None and not self.whole_conversations

    def split_warnings(self) -> list[str]:
        """Splits by time, and those that the user gave whole, never read an outcome."""
        roles = self.columns or {}
        if not self.before_blind_splits or "time" in roles:
            return []
        if "split" not in roles:
            return [
                "This pair was split the old way, stratified by outcome. That flatters test figures, most of all with "
                f'many categories, and can turn noise into "route". {RENEW}'
            ]
        if CARVED_NOTE in (self.notes or []):
            return [
                "Any validation rows that this pair took from train were split the old way, stratified by outcome. "
                f"That flatters validation figures; its test rows are your own. {RENEW}"
            ]
        return []
