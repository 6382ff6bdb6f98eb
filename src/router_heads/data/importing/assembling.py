"""From logs to the description and splits of a pair or pool. Every check of the tables comes before the encoding."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from router_heads.data.importing.adapters import read_logs
from router_heads.data.importing.benchmark_habits import as_inputs, as_results
from router_heads.data.importing.formats.answer_log import require_graded_alike
from router_heads.data.importing.inputs.encoding import CachedEncoders, RawInputs
from router_heads.data.importing.inputs.given_features import ColumnInput, GivenFeatures, read_column_inputs
from router_heads.data.importing.inputs.leaks import Leaks
from router_heads.data.importing.joining import join
from router_heads.data.importing.judged import compared_against, judge_warnings, sample_warnings
from router_heads.data.importing.log import Log, first_samples
from router_heads.data.importing.long_table import LongTable, Reject, fair_rows
from router_heads.data.importing.models import detail_column, stacked
from router_heads.data.importing.options import option_warnings
from router_heads.data.importing.outcomes import ResultReader
from router_heads.data.importing.pair import PairReader, pair_models
from router_heads.data.importing.pool import PoolReader, pool_models
from router_heads.data.importing.row_identity import Conversations, input_hashes
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.splitting import CALIBRATION, TEST, TRAIN, Placed, drop_unplaceable, place
from router_heads.data.importing.tables.files import Source
from router_heads.data.importing.turns import TurnReader, pool_turns, session_column
from router_heads.data.manifest import SPLITS, Description, PoolModel, Provenance
from router_heads.data.pool import MOMENT
from router_heads.data.writing import SplitData
from router_heads.errors import InputError
from router_heads.features.featuriser import FeatureForm
from router_heads.features.kinds.category import MAX_CATEGORIES
from router_heads.features.rows import Picked, Rows
from router_heads.wire.conversation import RULE_KEY


def _read_long_table(sources: Sequence[Source], settings: ImportSettings, *, is_current: bool) -> LongTable:
    """Read the files, find their models, and line up the models' rows. Earlier releases knew fewer layouts."""
    logs = read_logs(sources, settings)
    inputs: Log | None = None
    if settings.inputs is not None:
        inputs = stacked(read_logs([settings.inputs], replace(settings, sheet=None)))
        if len(logs) > 2 and isinstance(settings.inputs, str | Path):  # it may lie among the models' files
            logs = [log for log in logs if log.path.resolve() != inputs.path.resolve()]
    if isinstance(settings.prices, str | Path):
        logs = [log for log in logs if log.path.resolve() != Path(settings.prices).resolve()]
    requests = [log for log in logs if log.is_inputs_only]
    results = [log for log in logs if not log.is_inputs_only]
    if not results:
        raise InputError("The files hold only inputs. Add a file with the models' results.")
    for log in results:
        require_graded_alike(log)
        if settings.model_column:
            log.table.require(settings.model_column)
    results = [first_samples(log) for log in results]
    if is_current:
        results = as_results(results, settings)
        inputs = inputs and as_inputs(inputs, settings)
    if not settings.pool:
        results = [fair_rows(log, settings) for log in results]
    models = pool_models(results, settings) if settings.pool else pair_models(results, settings)
    return join(models, inputs, requests, settings)


class Release(Enum):
    """The releases that split or encode the same logs differently."""

    V0_1 = "0.1"
    V0_2 = "0.2"
    CURRENT = "current"


@dataclass(frozen=True)
class Assembled:
    """A pair or pool that is ready to be written, with what import has to say about it."""

    about: Description
    splits: dict[str, SplitData]
    models: list[PoolModel] | None
    encoding: dict[str, dict[str, int]]  # for each modality, how many inputs were encoded, cut and so on
    dropped: list[Reject]  # the rows that --drop-bad-rows left out
    is_corrected: bool  # whether release 0.1 gave other cells for these logs
    has_conversations: bool


def _has_answers(long: LongTable, settings: ImportSettings) -> bool:
    """Return whether any model has a column of answers or of log-probabilities."""
    named = {"answer": settings.answer, "logprob": settings.logprob}
    return any(detail_column(model, role, column) for model in long.models for role, column in named.items())


def _require_inputs(
    long: LongTable,
    raw: RawInputs,
    ready_made: GivenFeatures,
    column_inputs: list[ColumnInput],
    settings: ImportSettings,
) -> None:
    """Refuse logs that give a router nothing to read, or that give one branch twice.

    A pool without inputs only gets a note, if it has answers for plans to read.
    """
    given_twice = set(raw.modalities) & ready_made.features.keys()
    if given_twice:
        raise InputError(f"The {min(given_twice)} branch is given twice: as a column and as ready-made features.")
    if raw.modalities or ready_made.features or column_inputs:
        return
    advice = long.models[0].log.where_inputs_are
    if advice is None and settings.pool and _has_answers(long, settings):
        long.notes.append(
            "No input was found, so plans read only the answers. Name the input with --text, --image or --inputs."
        )
        return
    advice = advice or (
        "Name the inputs with --text, --image or --inputs, or give --confidence, --probabilities, --hidden or "
        "--features."
    )
    raise InputError(f"{long.first_rows.source} gives a router nothing to go on. {advice}")


def _note_what_is_unused(
    long: LongTable, categories: np.ndarray | None, ready_made: GivenFeatures, settings: ImportSettings
) -> None:
    """Add notes on what a router will not read: the rarest categories, and a pair's unused confidence or answer."""
    category_count = 0 if categories is None else len(set(categories))
    if category_count > MAX_CATEGORIES:
        long.notes.append(
            f"There are {category_count:,} categories, and a router tells apart only the {MAX_CATEGORIES} that are "
            "most common in train."
        )
    if settings.pool:
        return
    if "confidence" not in ready_made.features and long.first_rows.find("confidence"):
        long.notes.append("The column 'confidence' is not used; pass --confidence if it is the small model's.")
    answer = None if settings.answer else detail_column(long.models[0], "answer")
    if answer:
        long.notes.append(
            f"The small model's answer is not used; {shlex.join(['--answer', answer])} lets the router read it."
        )


def _table_of_rows(
    placed: Placed,
    results: ResultReader,
    ready_made: GivenFeatures,
    categories: np.ndarray | None,
    texts: np.ndarray | None,
) -> pd.DataFrame:
    """Return the table of rows that is stored: each input's id, outcomes and whichever other columns it has."""
    rows: dict[str, Any] = {"id": placed.ids, **results.outcome_columns, **ready_made.statistics}
    rows["category"] = categories
    rows["group"] = placed.groups
    rows["length"] = None if texts is None else np.array([len(text) for text in texts])
    rows["input_key"] = placed.input_keys
    return pd.DataFrame({name: column for name, column in (rows | results.more_columns).items() if column is not None})


def _with_deciding_inputs(
    deciding: np.ndarray, rows: pd.DataFrame, features: dict[str, Rows], inputs: pd.DataFrame | None
) -> tuple[pd.DataFrame, dict[str, Rows], pd.DataFrame | None]:
    """Return the rows, features and raw inputs, with each row's input replaced by that of its deciding row.

    `deciding` has, for each row, the position of the row at which a plan decides for it.
    """
    input_columns = [name for name in ("category", "input_key") if name in rows]
    rows = rows.assign(**{name: rows[name].to_numpy()[deciding] for name in input_columns})
    picked: dict[str, Rows] = {branch: Picked(source, deciding) for branch, source in features.items()}
    return rows, picked, None if inputs is None else inputs.iloc[deciding].reset_index(drop=True)


def _provenance(
    long: LongTable, columns: dict[str, list[str]], placed: Placed, settings: ImportSettings, release: Release
) -> Provenance:
    """Return the record of how the logs were read: their formats, the columns by role, the dropped rows and notes."""
    column_by_role = {"id": long.id_column, "group": settings.group, "split": settings.split, "time": settings.time}
    column_by_role |= {"conversation": placed.conversation_column, "session": settings.session}
    columns = columns | {role: [column] for role, column in column_by_role.items() if column}
    return Provenance(
        format=", ".join(dict.fromkeys(model.log.format for model in long.models)),
        columns={role: column_names for role, column_names in columns.items() if column_names},
        dropped=dict(Counter(row.reason for row in long.rejects.rows)),
        notes=long.notes,
        blind_split=True,
        whole_conversations=release is Release.CURRENT or None,
    )


def assemble(
    sources: Sequence[Source], name: str, settings: ImportSettings, release: Release = Release.CURRENT
) -> Assembled:
    """Read, split and encode the logs, and return a pair or pool that is ready to be written.

    With an earlier `release`, do so as that release did. This serves only to recognise what it stored.
    """
    as_0_1 = release is Release.V0_1
    is_current = release is Release.CURRENT
    long = _read_long_table(sources, settings, is_current=is_current)
    results = PoolReader(long, settings) if settings.pool else PairReader(long, settings)
    leaks = Leaks(long, results.labels, settings)
    raw = RawInputs(long, leaks, settings, reads_steps=is_current)

    results.drop_unusable()
    raw.drop_blank_texts()
    drop_unplaceable(long, settings)
    raw.drop_broken_images()

    form = FeatureForm()
    ready_made = GivenFeatures(long, leaks, form).read(settings)
    column_inputs = read_column_inputs(long, leaks, settings)
    _require_inputs(long, raw, ready_made, column_inputs, settings)
    results.read()
    long.warnings += judge_warnings(long) + sample_warnings(long)
    texts = raw.texts()
    categories = raw.categories()
    _note_what_is_unused(long, categories, ready_made, settings)

    # Release 0.1 stratified a pair's split by each row's state: both right, rescue, harm or both wrong.
    states = results.pair_outcomes.states.argmax(axis=1) if as_0_1 and isinstance(results, PairReader) else None
    image_names = raw.image_names()
    hashes = input_hashes(texts, image_names, ready_made.features)
    image_hashes = input_hashes(None, image_names, {})
    tables = [*long.input_tables, *long.tables]
    session = session_column(long, settings.session)
    conversations = Conversations.read(tables, texts, image_hashes, is_text_a_chat=raw.is_chat, column=session)
    placed = place(
        long,
        hashes,
        ready_made.features,
        categories,
        conversations,
        results.outcomes,
        settings,
        keeps_conversations=is_current,
        former_states=states,
    )

    # In a pool, each row takes the input of the request at which a plan decides for it.
    turns = None
    if is_current and isinstance(results, PoolReader):
        kept_whole = conversations if placed.conversation_column else conversations.without_column()
        turn_reader = TurnReader(
            kept_whole, raw.chats(), is_named=bool(settings.session), follows_names=bool(session), times=placed.times
        )
        turns = pool_turns(turn_reader, results.fair, long, per_request=settings.per_request)
        results.read_traffic(turns)
        form.recipes[RULE_KEY] = turns.rule
        texts = turns.texts
        if texts is not None and (turns.reads_tools or turns.lacks_start.any()):
            placed = replace(placed, input_keys=np.asarray(input_hashes(texts, image_names, ready_made.features)))

    encoders = CachedEncoders(raw.modalities, settings, as_0_1=as_0_1, caps_hashing=is_current)
    features = ready_made.features | raw.features(texts, encoders, form, reads_tools=bool(turns and turns.reads_tools))
    columns_by_role = results.understood() | raw.understood() | ready_made.columns
    for column_input in column_inputs:
        features |= column_input.features(form, placed.splits == TRAIN)
        columns_by_role |= {argument: [column] for argument, column in column_input.columns.items()}

    rows = _table_of_rows(placed, results, ready_made, categories, texts)
    if settings.pool and placed.times is not None:
        rows[MOMENT] = np.unique(placed.times, return_inverse=True)[1]
    inputs = raw.stored(texts)
    if turns and turns.exist:
        rows = rows.assign(**turns.columns(placed.ids))
        rows, features, inputs = _with_deciding_inputs(turns.deciding, rows, features, inputs)
    splits = {split: SplitData(rows[placed.splits == index], features, inputs) for index, split in enumerate(SPLITS)}
    about = Description(
        task=settings.task or name,
        encoders=form.encoders,
        recipes=form.recipes,
        source=_provenance(long, columns_by_role, placed, settings, release),
        warnings=long.warnings
        + encoders.warnings
        + raw.seen_test_warnings(texts, encoders, placed.splits >= CALIBRATION),
        against=compared_against(long),
    )
    outside_test = placed.splits != TEST
    models = results.pool_models(outside_test)
    about = results.described(about, splits, outside_test)
    about = replace(about, warnings=about.warnings + option_warnings(models or []))
    is_corrected = any(model.log.is_corrected for model in long.models)
    return Assembled(about, splits, models, encoders.counts, long.rejects.rows, is_corrected, conversations.exist)
