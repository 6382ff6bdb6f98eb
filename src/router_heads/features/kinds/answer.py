"""What the small model answered: its words, how it ends, its length and its log-probability."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from router_heads.errors import InputError
from router_heads.features.encoders.base import unit_rows
from router_heads.features.encoders.hashing import WIDTH, HashingEncoder
from router_heads.features.featuriser import SMALL, Batch, Encoders, FeatureForm, Featuriser, as_numbers
from router_heads.features.rows import Computed, Rows
from router_heads.features.spelling import clean_text
from router_heads.storage.digests import seeded_hashes

# Stored pairs and routers depend on these exact features; other features need another key in the recipe.
ENDING_CHARACTERS, ENDING_WIDTH = 40, 128
SUREST, LEAST_SURE = 1e-8, 1e4  # of minus a log-probability, which may be 0 or infinite
ROUND_OFF = 1e-3  # by which a logged log-probability may be above 0


def _ending(text: str) -> np.ndarray:
    """Hashed pieces of the last characters' shape, in which each word is `a` and each number `0`."""
    shape = re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", text[-ENDING_CHARACTERS:])) + "\0"
    pieces = {shape[start : start + size] for size in (1, 2, 3, 4) for start in range(len(shape) - size + 1)}
    return np.bincount((seeded_hashes(pieces, 0) % ENDING_WIDTH).astype(int), minlength=ENDING_WIDTH)


def _wording(texts: Sequence[str]) -> np.ndarray:
    endings = np.array([_ending(text) for text in texts]).reshape(-1, ENDING_WIDTH)
    return np.hstack([HashingEncoder()(texts), unit_rows(endings)])


def _texts(answers: Sequence[Any]) -> list[str]:
    for row, answer in enumerate(answers):
        if not isinstance(answer, str):
            kind = type(answer).__name__
            raise InputError(f"answer= takes a string for each input, and input {row} (counted from 0) is a {kind}.")
    return [clean_text(answer) for answer in answers]


@dataclass(frozen=True)
class Answer(Featuriser):
    name = "answer"
    arguments = ("answer", "logprob")
    after = SMALL
    reads_columns = True
    numeric = ("logprob",)

    reads: list[str] = field(default_factory=list)  # the arguments that it was fitted with
    means: list[float] = field(default_factory=list)  # of the measures
    deviations: list[float] = field(default_factory=list)

    def _measures(self, batch: Batch) -> np.ndarray:
        """NaN where a log-probability is missing."""
        columns = []
        if "answer" in self.reads:
            columns.append(np.log1p([len(text) for text in _texts(batch["answer"])]))
        if "logprob" in self.reads:
            logprobs = as_numbers("logprob", batch["logprob"], np.float64)
            if logprobs.ndim != 1 or (logprobs > ROUND_OFF).any():
                raise InputError("logprob= takes one log-probability for each input, which is 0 or less.")
            doubt = np.clip(-logprobs, SUREST, LEAST_SURE)
            columns += [np.exp(-doubt), np.log(doubt), np.isnan(logprobs)]
        return np.column_stack(columns)

    def fit(self, batch: Batch) -> Self:
        reads = [name for name in self.arguments if name in batch]
        measures = np.ma.masked_invalid(type(self)(reads)._measures(batch))
        deviations = measures.std(axis=0).filled(0)
        scales = np.where(deviations > 1e-9, deviations, 1)
        return type(self)(reads, measures.mean(axis=0).filled(0).round(9).tolist(), scales.round(9).tolist())

    def transform(self, batch: Batch) -> Mapping[str, Rows]:
        absent = [f"{name}=" for name in self.reads if name not in batch]
        if absent:
            raise InputError(f"This router reads the small model's answer: pass {' and '.join(absent)} too.")
        measures = np.nan_to_num((self._measures(batch) - self.means) / self.deviations).astype(np.float32)
        if "answer" not in self.reads:
            return {"answer": measures}
        texts = np.array(_texts(batch["answer"]), dtype=object)
        shape = len(texts), WIDTH + ENDING_WIDTH + measures.shape[1]
        return {"answer": Computed(shape, lambda rows: np.hstack([_wording(texts[rows].tolist()), measures[rows]]))}

    def store(self, form: FeatureForm) -> None:
        form.recipes[self.name] = asdict(self)

    @classmethod
    def restore(cls, form: FeatureForm, encoders: Encoders) -> Self | None:
        return cls(**form.recipes[cls.name]) if cls.name in form.recipes else None


FEATURISER = Answer
