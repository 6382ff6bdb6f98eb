"""What a model answered: its words, how it ends, its length, its log-probability and its finish reason."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from router_heads.errors import InputError
from router_heads.features.encoders.base import unit_rows
from router_heads.features.encoders.hashing import WIDTH, HashingEncoder
from router_heads.features.featuriser import SMALL, Batch, Encoders, FeatureForm, Featuriser, Recipes, as_numbers
from router_heads.features.rows import Computed, Rows
from router_heads.features.spelling import clean_text
from router_heads.storage.digests import seeded_hashes
from router_heads.storage.memo import Memoised
from router_heads.storage.typed import from_json

# Stored pairs and routers depend on these exact features; other features need another key in the recipe.
ENDING_CHARACTERS = 40
ENDING_WIDTH = 256
# The bounds of minus a log-probability, which may be 0 or infinite.
SUREST = 1e-8
LEAST_SURE = 1e4
ROUND_OFF = 1e-3  # by which a logged log-probability may be above 0
# The blocks of the branch, in this order.
WORDS = "words"
ENDING = "ending"
MEASURES = "measures"
_MISSING_LOGPROB = 2  # the position of that flag among the measures of a log-probability
_FEW_MISSING = 0.02  # the share of answers that may lack a log-probability without a warning
_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"}
_COMPLETE = {"", "stop", "end_turn", "stop_sequence", "eos", "eos_token", "tool_calls", "tool_use", "function_call"}


def _ending(text: str) -> np.ndarray:
    """Return hashed counts of the pieces of a text's last characters, where each word is `a` and each number `0`."""
    shape = re.sub(r"\d+", "0", re.sub(r"[^\W\d]+", "a", text[-ENDING_CHARACTERS:])) + "\0"
    pieces = {shape[start : start + size] for size in (1, 2, 3, 4) for start in range(len(shape) - size + 1)}
    return np.bincount((seeded_hashes(pieces, 0) % ENDING_WIDTH).astype(int), minlength=ENDING_WIDTH)


def _wording(text: str) -> np.ndarray:
    """Return an answer's blocks `WORDS` and `ENDING`."""
    return np.concatenate([HashingEncoder()([text])[0], unit_rows(_ending(text)[None])[0]])


wording = Memoised(_wording, most=50_000)  # so many results take 150 MB


def answer_texts(answers: Sequence[Any]) -> list[str]:
    """Return the answers as cleaned texts, and refuse any that is not a string."""
    for row, answer in enumerate(answers):
        if not isinstance(answer, str):
            kind = type(answer).__name__
            raise InputError(f"answer= takes a string for each input, and input {row} (counted from 0) is a {kind}.")
    return [clean_text(answer) for answer in answers]


def answer_parts(answer: Any) -> Mapping[str, Any]:
    """Return an answer as a dict of its parts. A caller may give that dict, or only the text."""
    return answer if isinstance(answer, Mapping) else {"answer": answer}


def lacks_logprob(answers: Mapping[str, Any]) -> np.ndarray:
    """Flag the answers whose log-probability is None or NaN."""
    return np.isnan(as_numbers("logprob", answers["logprob"], np.float64))


def _logprob_measures(values: Any) -> list[np.ndarray]:
    """Return three columns: the probability, the log of minus the log-probability, and whether it is missing."""
    logprobs = as_numbers("logprob", values, np.float64)
    if logprobs.ndim != 1 or (logprobs > ROUND_OFF).any():
        raise InputError("logprob= takes one log-probability for each input, which is 0 or less.")
    doubt = np.clip(-logprobs, SUREST, LEAST_SURE)
    return [np.exp(-doubt), np.log(doubt), np.isnan(logprobs)]


def _finish_measures(values: Sequence[Any]) -> list[np.ndarray]:
    """Return two columns: whether the answer was cut off, and whether it ended in some other unusual way.

    Providers have different words for the same finish reason.
    """
    reasons = [value.strip().casefold() if isinstance(value, str) else "" for value in values]
    cut_off = np.array([reason in _CUT_OFF for reason in reasons], dtype=bool)
    complete = np.array([reason in _COMPLETE for reason in reasons], dtype=bool)
    return [cut_off, ~cut_off & ~complete]


@dataclass(frozen=True)
class Answer(Featuriser):
    """Makes the branch `answer`: an answer's hashed words and ending, and then its standardised measures.

    The measures come from its length, its log-probability and its finish reason, where the log had those.
    """

    name = "answer"
    arguments = ("answer", "logprob", "finish_reason")
    after = SMALL
    reads_columns = True
    numeric = ("logprob",)

    reads: list[str] = field(default_factory=list)  # the arguments that it was fitted with
    means: list[float] = field(default_factory=list)  # of the measures
    deviations: list[float] = field(default_factory=list)

    @property
    def blocks(self) -> dict[str, slice]:
        """The columns of the branch that each block takes up."""
        if "answer" not in self.reads:
            return {MEASURES: slice(0, len(self.means))}
        end = WIDTH + ENDING_WIDTH
        return {WORDS: slice(0, WIDTH), ENDING: slice(WIDTH, end), MEASURES: slice(end, end + len(self.means))}

    def logprob_caution(self, model: str) -> str | None:
        """Return a warning if it was fitted on many answers without the log-probability that it reads."""
        if "logprob" not in self.reads:
            return None
        first_logprob_measure = int("answer" in self.reads)  # The answer's length comes before it.
        missing = self.means[first_logprob_measure + _MISSING_LOGPROB]
        if missing <= _FEW_MISSING:
            return None
        return (
            f"The log has no log-probability for {missing:.0%} of the answers of {model}. The figures keep some of "
            "those answers, but `serve` escalates every one, so it may save much less."
        )

    def _raw_measures(self, batch: Batch) -> np.ndarray:
        """Return the measures before they are standardised, with NaN where a log-probability is missing."""
        columns = []
        if "answer" in self.reads:
            columns.append(np.log1p([len(text) for text in answer_texts(batch["answer"])]))
        if "logprob" in self.reads:
            columns += _logprob_measures(batch["logprob"])
        if "finish_reason" in self.reads:
            columns += _finish_measures(batch["finish_reason"])
        return np.column_stack(columns).astype(np.float64)

    def fit(self, batch: Batch) -> Self:
        """Return a featuriser that reads the batch's arguments, with the means and deviations of their measures."""
        unscaled = replace(self, reads=[name for name in self.arguments if name in batch])
        measures = np.ma.masked_invalid(unscaled._raw_measures(batch))
        deviations = measures.std(axis=0).filled(0)
        scales = np.where(deviations > 1e-9, deviations, 1)
        means = measures.mean(axis=0).filled(0)
        return replace(unscaled, means=means.round(9).tolist(), deviations=scales.round(9).tolist())

    def measures(self, batch: Batch) -> np.ndarray:
        """Return the standardised measures, which are the branch's last block and are quick to make."""
        absent = [f"{name}=" for name in self.reads if name not in batch]
        if absent:
            raise InputError(f"This router reads the small model's answer: pass {' and '.join(absent)} too.")
        return np.nan_to_num((self._raw_measures(batch) - self.means) / self.deviations).astype(np.float32)

    def transform(self, batch: Batch) -> Mapping[str, Rows]:
        measures = self.measures(batch)
        if "answer" not in self.reads:
            return {"answer": measures}
        texts = np.array(answer_texts(batch["answer"]), dtype=object)
        measure_columns = self.blocks[MEASURES]

        def features_of(rows: np.ndarray) -> np.ndarray:
            wordings = np.array([wording(text) for text in texts[rows]], np.float32)
            return np.hstack([wordings.reshape(-1, measure_columns.start), measures[rows]])

        return {"answer": Computed((len(texts), measure_columns.stop), features_of)}

    def store(self, form: FeatureForm) -> None:
        form.recipes[self.name] = asdict(self)

    @classmethod
    def restore(cls, form: FeatureForm, encoders: Encoders) -> Self | None:
        return from_json(cls, form.recipes[cls.name]) if cls.name in form.recipes else None


def logprob_cautions(recipes: Recipes, small: str) -> list[str]:
    """Return `Answer.logprob_caution` for a pair with these recipes, as a list of one or none."""
    caution = from_json(Answer, recipes[Answer.name]).logprob_caution(small) if Answer.name in recipes else None
    return [caution] if caution else []


FEATURISER = Answer
