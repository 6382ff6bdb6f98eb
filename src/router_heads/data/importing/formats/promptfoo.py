"""promptfoo's results, as JSON or JSON Lines: a row for each test, prompt and provider."""

import numpy as np
import pandas as pd

from router_heads.data.importing.log import Log, average_repeats
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.tables.cells import at_path
from router_heads.data.importing.tables.files import UserFile
from router_heads.data.importing.tables.records import table_of
from router_heads.data.importing.tables.table import Table
from router_heads.data.importing.usage import billed_output
from router_heads.storage.digests import digest

FORMAT = "promptfoo"
_ID = "hash of the prompt and its assertions"
_MODEL = "provider's label"
_IDENTIFYING_COLUMNS = ("provider.id", "prompt.raw", "success")
_PROVIDER_ERROR = "2"  # a `failureReason`; `error` is also set when an assertion fails
_DETAILS = {
    "answer": ("response.output",),
    "logprob": ("response.logProbs",),
    "finish_reason": ("response.finishReason",),
    "cost": ("cost", "response.cost"),
    "input_tokens": ("response.tokenUsage.prompt", "tokenUsage.prompt"),
    "output_tokens": ("response.tokenUsage.completion", "tokenUsage.completion"),
    # `tokenUsage.cached` is not among these, since it also counts the replies from promptfoo's own cache.
    "cached_tokens": ("response.tokenUsage.completionDetails.cacheReadInputTokens",),
    "cache_write_tokens": ("response.tokenUsage.completionDetails.cacheCreationInputTokens",),
    "reasoning_tokens": ("response.tokenUsage.completionDetails.reasoning",),
}


def _providers(table: Table) -> list[str]:
    """Return each row's model name: the provider's label, or else its id, with `#2` and so on for namesakes.

    `promptIdx` counts pairs of provider and prompt, so it tells apart two providers that have one name.
    """
    labels = table.texts_or_blank("provider.label")
    names = np.where(labels == "", table.texts("provider.id"), labels)
    if not table.has("promptIdx"):  # as in version 2 of the format
        return list(names)
    prompt_indices = pd.Series(table.parse("promptIdx")[0])
    ranks = prompt_indices.groupby([names, table.texts_or_blank("promptId")]).rank(method="dense").fillna(1).astype(int)
    return [name if rank == 1 else f"{name} #{rank}" for name, rank in zip(names, ranks, strict=True)]


def _amounts(table: Table, *names: str) -> np.ndarray:
    """Return each row's number in the first of these columns in which it has one, or else NaN."""
    values = np.full(len(table), np.nan)
    for name in table.present(*names):
        values = np.where(np.isnan(values), table.parse(name)[0], values)
    return values


def _with_known_usage(table: Table, details: dict[str, str]) -> tuple[Table, int]:
    """Blank the costs and tokens that promptfoo writes as 0 when it does not know them.

    Return the table, and the number of cached replies whose cost is unknown. A reply from promptfoo's cache has a cost
    of 0 and only a total of tokens, though the call was paid for once. A row's `cost` is also 0 where the provider
    stated none.
    """
    inputs, outputs, totals, cached_tokens = (
        _amounts(table, f"response.tokenUsage.{count}", f"tokenUsage.{count}")
        for count in ("prompt", "completion", "total", "cached")
    )
    is_counted = (inputs > 0) | (outputs > 0)
    is_cached = (table.texts_or_blank("response.cached") == "True") | ((cached_tokens > 0) & ~is_counted)
    was_called = ~is_cached & (table.texts_or_blank("testCase.providerOutput") == "")
    is_free = (_amounts(table, "response.cost") == 0) & was_called
    costs = _amounts(table, *_DETAILS["cost"])
    usage = {
        "cost": np.where((costs != 0) | is_free, costs, np.nan),
        "input_tokens": np.where(is_counted, inputs, np.nan),
        "output_tokens": np.where(is_counted, billed_output(inputs, outputs, totals), np.nan),
    }
    for role in ("cached_tokens", "cache_write_tokens", "reasoning_tokens"):
        usage[role] = np.where(is_counted, _amounts(table, *_DETAILS[role]), np.nan)
    for role, values in usage.items():
        if role in details:
            table = table.with_column(details[role], values)
    return table, int((is_cached & np.isnan(usage["cost"])).sum())


def _log(file: UserFile, table: Table, settings: ImportSettings) -> Log:
    """Return the log of promptfoo's rows, averaged over repeats. Errors and unchecked tests get no outcome."""
    # Each repeat of a test has a different `testIdx`, so that cannot be the id.
    tests = zip(table.texts("prompt.raw"), table.texts_or_blank("testCase.assert"), strict=True)
    table = table.with_column(_ID, [digest(test)[:16] for test in tests]).with_column(_MODEL, _providers(table))
    failed = table.texts_or_blank("failureReason") == _PROVIDER_ERROR
    unchecked = table.texts_or_blank("gradingResult.reason") == "No assertions"
    outcomes = table.present("success", "score")
    for name in outcomes:
        table = table.with_column(name, np.where(failed | unchecked, np.nan, table.outcomes(name)))
    log = Log(file.path, table, FORMAT, _ID, ["prompt.raw"], table.find("testCase.metadata.category"))
    log.model_column = _MODEL
    log.outcomes = outcomes
    log.details = {role: column for role, names in _DETAILS.items() if (column := table.find(*names))}
    log.cost_unit = "USD"
    log.table, cached_rows = _with_known_usage(table, log.details)
    if cached_rows:
        log.notes.append(
            f"{cached_rows:,} replies came from promptfoo's cache, so their cost is unknown. `promptfoo eval "
            "--no-cache` logs it."
        )
    if not settings.outcome:
        log.notes.append("An answer is right if its test passed; --outcome score takes the assertions' mean.")
    if (failed | unchecked).any():
        log.notes.append("A provider's error, and a test without assertions, give no outcome.")
    return average_repeats(log, [_ID, _MODEL])


def from_file(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read promptfoo's results from one JSON object, or return None for another format."""
    for path in (["results", "results"], ["results"]):  # older releases wrote the rows one level higher
        rows = at_path(file.document, path)
        if all(at_path(rows, ["0", *column.split(".")]) is not None for column in _IDENTIFYING_COLUMNS):
            return _log(file, table_of(rows, file.name), settings)
    return None


def from_table(file: UserFile, settings: ImportSettings) -> Log | None:
    """Read promptfoo's results from JSON Lines or another table, or return None for another format."""
    if not file.table.has("promptIdx", *_IDENTIFYING_COLUMNS):
        return None
    return _log(file, file.table, settings)
