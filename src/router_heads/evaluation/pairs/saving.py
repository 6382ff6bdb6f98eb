"""What a pair's router saves against the large model alone: in the pair's cost unit, or else in calls."""

import math
from dataclasses import dataclass

from router_heads.protocol.cost import CALLS, Monthly, saving
from router_heads.storage.text import amount, percent


@dataclass(frozen=True)
class Saving:
    """Its amounts are negative where the router costs more."""

    priced: bool  # false if the pair has no costs, and the unit is calls to the large model
    unit: str
    share: float  # NaN if the large model costs nothing
    per_1000: float
    volume: float | None  # inputs a month
    per_month: float | None
    words: str = ""  # a clause to follow the verdict

    @classmethod
    def of(cls, router: float, large: float, unit: str | None, volume: float | None) -> "Saving":
        """From what each spends on one input."""
        monthly = Monthly.of(router, large, volume)
        per_month = monthly.saving if monthly else None
        return cls(unit is not None, unit or CALLS, saving(router, large), 1000 * (large - router), volume, per_month)

    def clause(self, *, routed: bool) -> str:
        """A router that is not advised only would save."""
        if not self.priced:
            words = f"it {'avoids' if routed else 'would avoid'} {percent(self.share)} of the large model's calls"
        elif self.per_1000 < 0:
            verb = "costs" if routed else "would cost"
            words = f"it {verb} {amount(-self.per_1000)} {self.unit} more per 1,000 inputs than the large model alone"
        else:
            verb = "saves" if routed else "would save"
            share = "" if math.isnan(self.share) else f" ({percent(self.share)})"
            words = f"it {verb} {amount(self.per_1000)} {self.unit} per 1,000 inputs{share}"
            words += " against the large model alone"
        if self.per_month is not None:
            words += f", or {amount(abs(self.per_month))} {self.unit} a month at {self.volume:,.0f} inputs"
        return words
