"""The conversations among a pool's rows: a plan decides once for several turns, and a cache belongs to one model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from router_heads.data.manifest import CONVERSATION, DECIDED_AT, TURN
from router_heads.data.pool import Split


@dataclass(frozen=True)
class RowTurns:
    """Each row's place in its conversation. A lone request is a conversation of one turn."""

    conversations: np.ndarray  # a code for each row's conversation
    numbers: np.ndarray  # the number of each row's turn, from 0
    decided_at: np.ndarray  # the number of the turn at which the plan decides for the row

    @classmethod
    def alone(cls, rows: int) -> "RowTurns":
        """Return the turns of so many lone requests."""
        zeros = np.zeros(rows, dtype=int)
        return cls(np.arange(rows), zeros, zeros)

    @classmethod
    def of(cls, split: Split) -> "RowTurns":
        """Return the turns of a split's rows. Without a column of conversations, each row is a lone request."""
        names = split.column(CONVERSATION)
        if names is None:
            return cls.alone(len(split))
        return cls(pd.factorize(names)[0], np.asarray(split.column(TURN)), np.asarray(split.column(DECIDED_AT)))

    def take(self, rows: np.ndarray) -> "RowTurns":
        return RowTurns(self.conversations[rows], self.numbers[rows], self.decided_at[rows])

    @property
    def exist(self) -> bool:
        """Whether any row is a later turn."""
        return bool(self.numbers.any())

    @property
    def decides(self) -> np.ndarray:
        """Flags for the rows at which a plan decides, and so may call more than one model."""
        return np.asarray(self.numbers == self.decided_at)

    @property
    def _decisions(self) -> np.ndarray:
        """A code that is equal for the rows that follow one decision."""
        return np.asarray(self.conversations * (self.numbers.max(initial=0) + 1) + self.decided_at)

    def _earliest(self, groups: np.ndarray) -> np.ndarray:
        """Return for each row the position of the earliest turn in its group."""
        return np.asarray(pd.Series(self.numbers).groupby(groups).transform("idxmin"))

    @property
    def deciding_rows(self) -> np.ndarray:
        """For each row, the position of the earliest one that follows the same decision."""
        return self._earliest(self._decisions)

    def since_first(self, flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the first flagged turn among the rows that follow each decision.

        Return flags for those turns, and flags for those turns together with the later ones of the same decision.
        """
        flagged_turns = pd.Series(np.where(flags, self.numbers, np.inf))
        first = flagged_turns.groupby(self._decisions).transform("min").to_numpy()
        return self.numbers == first, self.numbers >= first

    def lost_caches(self, called: np.ndarray, savings: np.ndarray) -> np.ndarray:
        """Return what each row's calls cost beyond the log's, where a model had missed earlier turns.

        In the log every model had every turn, and so its cache held the turn before. Here it holds the last turn that
        the model was called for, which is what the log's call after that turn found. All three arrays have a row for
        each row, and `called` and `savings` a column for each model.
        """
        lost = np.zeros(len(called))
        if not (self.exist and savings.any()):
            return lost
        order = np.lexsort((self.numbers, self.conversations))
        called, savings, conversations = called[order], savings[order], self.conversations[order]
        starts = np.append(True, conversations[1:] != conversations[:-1])
        # A model's cache is as in the log at a conversation's start, and after a turn for which it was called.
        is_warm = starts[:, None] | np.roll(called, 1, axis=0)
        latest_warm = np.maximum.accumulate(np.where(is_warm, np.arange(len(called))[:, None], 0), axis=0)
        kept_savings = np.take_along_axis(savings, latest_warm, axis=0)
        lost[order] = (called * np.maximum(savings - kept_savings, 0)).sum(axis=1)
        return lost
