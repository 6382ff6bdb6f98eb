"""Several attempts of one model at one input count as one row."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from router_heads.importing.logs.log import Log

_AVERAGED = ("cost", "input_tokens", "output_tokens")


def average_repeats(log: Log, keys: Sequence[str]) -> Log:
    """Rows with equal `keys` become their first scored one, with the means of the scored ones."""
    table = log.table
    frame = pd.DataFrame({key: pd.factorize(table.texts(key))[0] for key in keys})
    groups = frame.groupby(list(keys), sort=False).ngroup().to_numpy()
    if groups.max() + 1 == len(table):
        return log
    scores = {name: table.parse(name, words=True)[0] for name in (*log.outcomes, *log.doubtful)}
    unscored = np.isnan(list(scores.values())).all(axis=0) if scores else np.zeros(len(table), bool)
    order = np.lexsort((unscored, groups))
    log.table = table.take(order[np.unique(groups[order], return_index=True)[1]])
    amounts = {name: table.parse(name)[0] for role, name in log.details.items() if role in _AVERAGED}
    for name, values in (scores | amounts).items():
        means = pd.Series(np.where(unscored, np.nan, values)).groupby(groups).mean()
        log.table = log.table.with_column(name, means.to_numpy())
    log.notes.append("Where a model tried an input several times, its outcome and cost are means over the attempts.")
    return log


def first_samples(log: Log) -> Log:
    """Where each has an answer of its own. A cascade judges one answer, so it needs that one's outcome and no mean."""
    if log.sample is None:
        return log
    is_first = log.table.numbers(log.sample) == 0
    if is_first.all():
        return log
    note = "Of several samples of an input, the first is used. `ceiling` reads them all."
    return replace(log, table=log.table.take(np.flatnonzero(is_first)), notes=[*log.notes, note])
