"""From logs to a pair's description and splits. Every check of the tables comes before the slow encoding."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from router_heads.errors import InputError
from router_heads.importing import splitting
from router_heads.importing.checks import escalation_warning, pair_warnings
from router_heads.importing.costs import CostReader
from router_heads.importing.dates import read_times
from router_heads.importing.encoding import KEY_COLUMN, Encoding, check_images
from router_heads.importing.formats import IMAGES, read_logs
from router_heads.importing.given_features import GivenFeatures, refuse_leak
from router_heads.importing.inputs import joined_text
from router_heads.importing.joining import join
from router_heads.importing.outcomes import OutcomeReader
from router_heads.importing.row_identity import RowIdentity, input_hashes
from router_heads.importing.settings import ImportSettings
from router_heads.importing.sides import FILE_COLUMN, columns_of, find_sides
from router_heads.pairs.pair import SPLITS, Description
from router_heads.pairs.provenance import BLIND_SPLIT, CARVED_NOTE
from router_heads.pairs.writing import SplitData, outcome_columns
from router_heads.storage.digests import seeded_hashes


@dataclass(frozen=True)
class Assembled:
    about: Description
    splits: dict[str, SplitData]
    report: dict[str, Any]  # about this import, not about the pair


class _Assembly:
    def __init__(self, sources: Sequence[Any], settings: ImportSettings, by_outcome: bool) -> None:
        self.settings, self.by_outcome = settings, by_outcome
        logs = read_logs(sources, settings.hints, settings.sheet, settings.filter)
        inputs = None if settings.inputs is None else read_logs([settings.inputs], settings.hints, None)[0]
        if inputs and len(logs) > 2:  # it may lie in the same folder as the models' files
            logs = [log for log in logs if log.path.resolve() != inputs.path.resolve()]
        self.small, self.large = find_sides(logs, settings)
        self.joined = joined = join(self.small, self.large, inputs, settings)
        self.reader = OutcomeReader(joined, self.small, self.large, settings)
        self.notes, self.warnings = list(dict.fromkeys(self.small.log.notes + self.large.log.notes)), list[str]()

        described, first = [log for log in (inputs, self.small.log) if log], joined.inputs or joined.small
        self.text = columns_of(first, settings.text)
        if not self.text and "text" not in settings.features:
            self.text = next((log.text for log in described if log.text), [])
        self.images = columns_of(first, settings.image)
        self.category = settings.category or next((log.category for log in described if log.category), None)
        self.forbidden = self._forbidden()
        if not settings.category and self.category in self.forbidden:
            self.category = None
        used = [*self.text, *filter(None, [self.category])]
        refuse_leak("an input", [joined.holder(name).require(name) for name in used], self.forbidden)

    def _forbidden(self) -> set[str]:
        labels = [self.joined.holder(name).require(name) for name in self.reader.labels]
        if self.small.log is not self.large.log:
            return {*labels, *([] if labels else self.small.columns)}
        model = self.large.columns[0]
        theirs = [name for name in self.joined.large.columns if name.startswith((f"{model}|", f"{model}_response"))]
        return {*labels, *([] if labels else self.small.columns), *self.large.columns, *theirs}

    def texts(self) -> np.ndarray | None:
        return joined_text([self.joined.texts(column) for column in self.text]) if self.text else None

    def drop_unusable(self) -> None:
        joined, settings = self.joined, self.settings
        self.reader.drop_unusable()
        if self.small.log is self.large.log and (id_column := settings.id or self.small.log.id):
            joined.drop_bad_ids(id_column)
        if not self.images and (texts := self.texts()) is not None:
            joined.drop(joined.holder(self.text[0]), texts == "", self.text[0], "is no text")
        for column in filter(None, (settings.group, settings.split, settings.time)):
            joined.drop(joined.holder(column), joined.texts(column) == "", column, "cannot place its row in a split")
        check_images(joined, self.images, settings.image_root)
        if joined.rejects.without_large:
            self.warnings.append(escalation_warning(joined.rejects.without_large))

    def _image_names(self) -> list[np.ndarray]:
        """An image that is not loaded still tells inputs apart, by its name."""
        joined = self.joined
        named = [found for table in (joined.inputs, joined.small) if table and (found := table.find(*IMAGES))]
        return [joined.texts(column) for column in [KEY_COLUMN.format(name) for name in self.images] or named[:1]]

    def placed_rows(self, texts: np.ndarray | None, given: GivenFeatures) -> tuple[pd.DataFrame, np.ndarray]:
        """The pair's table of rows, and each row's split."""
        joined, group, outcomes = self.joined, self.settings.group, self.reader.read()
        categories = [joined.holder(self.category).names(self.category)] if self.category else []
        groups = [joined.holder(group).ids(group)] if group else []
        inputs = input_hashes(texts, self._image_names(), given.features)
        placements = [joined.texts(column) for column in (self.settings.split, self.settings.time) if column]
        identity = RowIdentity(len(joined), joined.ids, inputs, given.features, categories + groups, placements)
        ids = identity.former_ids(outcomes) if self.by_outcome else identity.unique_ids(outcomes)
        id_hashes = seeded_hashes(ids, 0)
        units = splitting.Units.of(id_hashes, [link for link in (inputs, joined.ids, *groups) if link is not None])

        rows: dict[str, Any] = {"id": ids, **outcome_columns(outcomes), **given.statistics}
        if categories:
            rows["category"] = categories[0]
        if units.sizes.max() > 1:
            rows["group"] = ids[units.leaders][units.of_row]
        if texts is not None:
            rows["length"] = np.array([len(text) for text in texts])
        rows["input_key"] = id_hashes if inputs is None else inputs
        if 0 < (graded := int((~np.isin(outcomes.states, (0, 1))).any(axis=1).sum())) <= 2 and not self.reader.events:
            self.warnings.append(f"{graded} rows have graded outcomes and all others 0 or 1. Is one a row of totals?")
        self.warnings += self.reader.doubts(outcomes)
        if "confidence" not in given.features and joined.small.find("confidence"):
            self.notes.append("The column 'confidence' is not used; pass --confidence if it is the small model's.")
        strata = [seeded_hashes(column, 0) for column in categories]
        if self.by_outcome:
            strata.insert(0, outcomes.states.argmax(axis=1))
        return pd.DataFrame(rows), self._splits(units, strata)

    def _splits(self, units: splitting.Units, strata: list[np.ndarray]) -> np.ndarray:
        joined, settings = self.joined, self.settings
        shares = settings.fractions, settings.calibration
        if settings.time:
            times = read_times(joined.holder(settings.time), settings.time)
            splits = splitting.time_splits(units, times, *shares)
            if late := int(
                ((times > times[splits == splitting.TEST].min(initial=np.inf)) & (splits != splitting.TEST)).sum()
            ):
                self.warnings.append(
                    f"{late} rows from the test period are in earlier splits, with their duplicates or group."
                )
        elif settings.split:
            own = splitting.own_splits(joined.holder(settings.split), settings.split)
            splits = splitting.completed_splits(own, units, strata, *shares, settings.seed)
            if (splits != own).any():
                self.notes.append(CARVED_NOTE)
            if spanning := units.spanning(own):
                self.warnings.append(
                    f"Your split separates {spanning} sets of duplicate inputs or groups, so results may be flattered."
                )
        else:
            splits = splitting.random_splits(units, strata, *shares, settings.seed)
            if joined.small.find("split") and len(set(joined.small.texts("split"))) > 1:
                self.notes.append("The column 'split' is not used; --split split would keep your own splits.")
        for index, name in enumerate(SPLITS):
            if index not in splits and (name != "calibration" or settings.calibration):
                raise InputError(
                    f"The {name} split would be empty: there are {len(splits):,} rows in {len(units.sizes):,} sets of "
                    "duplicate inputs or groups. Bring more rows, or check --split, --time and --group."
                )
        return splits

    def understood(self, given: GivenFeatures) -> dict[str, Any]:
        settings = self.settings
        columns = {"small": self.small.columns, "large": self.large.columns, "label": self.reader.labels}
        columns |= {"text": self.text, "image": self.images, **given.columns}
        category = "the file's name" if self.category == FILE_COLUMN else self.category
        single = {"id": settings.id or self.small.log.id, "category": category, "group": settings.group}
        single |= {"split": settings.split, "time": settings.time}
        return {role: found for role, found in (columns | {k: [v] for k, v in single.items() if v}).items() if found}


def assemble(sources: Sequence[Any], name: str, settings: ImportSettings, *, by_outcome: bool = False) -> Assembled:
    """`by_outcome` splits as release 0.1 did. It serves only to recognise a stored pair of that release."""
    work = _Assembly(sources, settings, by_outcome)
    work.drop_unusable()
    joined, texts = work.joined, work.texts()
    given = GivenFeatures(joined, len(work.small.log.table), work.forbidden).read(settings)
    modalities = ["text"] * (texts is not None) + ["image"] * bool(work.images)
    if twice := set(modalities) & given.features.keys():
        raise InputError(f"The {twice.pop()} branch is given twice: as a column and as ready-made features.")
    if not modalities and not given.features:
        raise InputError(
            f"{joined.small.source} gives a router nothing to go on. Name the inputs with --text, --image or --inputs, "
            "or give --confidence, --probabilities, --hidden or --features."
        )
    costs = CostReader(joined, work.small, work.large, settings)
    rows, assigned = work.placed_rows(texts, given)

    encoding = Encoding(settings)
    for modality, encoder in encoding.encoders(modalities).items():
        if modality == "image":
            encoding.add_images(encoder, joined, work.images)
        elif texts is not None:
            encoding.add_texts(encoder, texts)
    frame, features = rows.assign(**costs.columns), given.features | encoding.features
    splits = {split: SplitData(frame[assigned == index], features) for index, split in enumerate(SPLITS)}
    dropped = joined.rejects.rows
    source: dict[str, Any] = {
        "format": work.small.log.format,
        "columns": work.understood(given),
        "dropped": dict(Counter(row["reason"] for row in dropped)),
        "notes": work.notes,
    }
    if not by_outcome:
        source[BLIND_SPLIT] = True
    about = Description(
        task=settings.task or name,
        small=work.small.model,
        large=work.large.model,
        events=work.reader.events,
        encoders=encoding.identities,
        costs=costs.components(assigned != splitting.TEST),
        row_cost_unit=costs.unit if "large_cost" in frame else None,
        recipes=given.recipes,
        source=source,
        warnings=work.warnings + encoding.warnings + pair_warnings(splits, work.reader.events),
    )
    return Assembled(about, splits, {"encoding": encoding.counts, "dropped_rows": dropped})
