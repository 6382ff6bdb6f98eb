"""A subject or topic, one-hot. A category that training did not have is all zeros."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from router_heads.errors import InputError, listing
from router_heads.features.featuriser import Batch, Encoders, FeatureForm, Featuriser
from router_heads.features.spelling import clean_text, spelling_key

log = logging.getLogger(__name__)
MAX_CATEGORIES = 256
MOST_WARNINGS = 100


def _name(value: Any) -> str:
    """Return a category's cleaned name. A missing category is a blank one, as at import."""
    if value is None or str(value) == "<NA>" or (isinstance(value, float | np.floating) and math.isnan(value)):
        return ""
    if not isinstance(value, str) and np.iterable(value):
        raise InputError(f"category= takes a name for each input; one is a {type(value).__name__}.")
    return clean_text(str(value))


@dataclass(frozen=True)
class Category(Featuriser):
    """Makes the branch `category`, with a column for each of the `known` categories."""

    name = "category"
    arguments = ("category",)

    known: Sequence[str] = ()
    _warned_of: set[str] = field(default_factory=set)

    def fit(self, batch: Batch) -> Self:
        """Return a featuriser of the commonest categories. If there is only one, it tells nothing and is left out."""
        counts: Counter[str] = Counter(batch["category"])
        common = sorted(counts, key=lambda name: (-counts[name], name))[:MAX_CATEGORIES]
        return type(self)(sorted(common) if len(common) > 1 else [])

    def _columns(self, names: Sequence[str]) -> dict[str, int]:
        """Return the column of each distinct name, however it is typed, or -1 for an unknown one."""
        by_key = {spelling_key(name): index for index, name in enumerate(self.known)}
        return {name: by_key.get(spelling_key(name), -1) for name in set(names)}

    def transform(self, batch: Batch) -> Mapping[str, np.ndarray]:
        column_by_name = self._columns(batch["category"])
        columns = np.array([column_by_name[name] for name in batch["category"]], dtype=int)
        return {"category": (columns[:, None] == np.arange(len(self.known))).view(np.uint8)}

    def store(self, form: FeatureForm) -> None:
        form.categories[:] = self.known

    @classmethod
    def restore(cls, form: FeatureForm, encoders: Encoders) -> Self:
        return cls(form.categories)

    def as_batch(self, given: Mapping[str, Any]) -> tuple[Batch, bool]:
        """Return the cleaned names as a batch, and whether it was a single input. Warn of unknown categories."""
        batch, single = super().as_batch(given)
        names = [_name(value) for value in batch["category"]]
        unseen = set(names).difference(self.known, self._warned_of)
        if unseen and len(self._warned_of) < MOST_WARNINGS:
            self._warn_of([name for name, column in self._columns(sorted(unseen)).items() if column < 0])
        return {"category": names}, single

    def _warn_of(self, new: list[str]) -> None:
        """Warn that training did not have these categories, and remember them so as to warn only once."""
        self._warned_of.update(new)
        if new == [""]:
            log.warning("An input has no category, unlike the training inputs, so its decision may be worse.")
        elif new:
            log.warning("Training had no category %s, so such inputs are scored as having none.", listing(sorted(new)))


FEATURISER = Category
