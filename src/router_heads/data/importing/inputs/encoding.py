"""Reads each input's text, images and category. Each distinct text or image is encoded once, and then cached."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from router_heads.data.importing.column_names import IMAGES
from router_heads.data.importing.inputs.input_cells import (
    holds_chats,
    holds_requests,
    image_sources,
    input_texts,
    joined_text,
    request_texts,
    system_column,
)
from router_heads.data.importing.inputs.leaks import Leaks
from router_heads.data.importing.long_table import LongTable
from router_heads.data.importing.models import FILE_COLUMN, columns_of
from router_heads.data.importing.row_identity import text_hashes
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.turns import LoggedChats
from router_heads.errors import DoubtError, InputError
from router_heads.features.encoders.base import EncoderChoice, EncoderIdentity
from router_heads.features.encoders.cache import encode_cached, encode_texts
from router_heads.features.encoders.images import image_key, open_image, where_kept
from router_heads.features.encoders.loading import DEFAULTS, EncoderLoader
from router_heads.features.encoders.portable import DistilledEncoder
from router_heads.features.featuriser import FeatureForm
from router_heads.features.kinds.chat import Chat
from router_heads.features.kinds.image import Image
from router_heads.features.kinds.text import Text, is_one_prompt
from router_heads.features.rows import Picked, Rows

_KEY_COLUMN = "(pixels of {})"  # a column that is added for each column of images, with the key of each image
_BROKEN = "broken"


class _ImageCell(NamedTuple):
    """One row's image: what identifies it, the cell that holds or names it, and the folder that a path starts from."""

    key: str  # the hash of its pixels
    source: Any
    folder: Path


def _encoder_choices(
    loader: EncoderLoader, modalities: Sequence[str], settings: ImportSettings
) -> dict[str, EncoderChoice]:
    """Return the encoder of each modality.

    The user's `encoder` serves each modality that it can, and a default serves the other. A function serves only the
    first modality.
    """
    choices: dict[str, EncoderChoice] = {name: DEFAULTS[name] for name in modalities}
    if settings.encoder is not None and modalities:
        served = (loader.modalities(settings.encoder) or {modalities[0]}) & set(modalities)
        choices |= dict.fromkeys(served or modalities, settings.encoder)
    if settings.image_encoder is not None:
        if "image" not in modalities:
            raise InputError("--image-encoder needs --image, the column with the images.")
        choices["image"] = settings.image_encoder
    return choices


class CachedEncoders:
    """The frozen encoders of one import, with counts of what they encode and truncate."""

    def __init__(
        self, modalities: Sequence[str], settings: ImportSettings, *, as_0_1: bool, caps_hashing: bool
    ) -> None:
        loader = EncoderLoader()
        choices = _encoder_choices(loader, modalities, settings)
        self._encoders = {
            name: loader.load(choice, name, settings.max_tokens, as_0_1=as_0_1, caps_hashing=caps_hashing)
            for name, choice in choices.items()
        }
        self.counts: dict[str, dict[str, int]] = {}
        self.warnings: list[str] = []

    def identity(self, modality: str) -> EncoderIdentity:
        return self._encoders[modality].identity

    def encode(self, modality: str, items: Sequence[Any]) -> Rows:
        """Return a vector for each text or image, from the cache where it is there."""
        return self._texts(items) if modality == "text" else self._images(items)

    def share_of_limit(self, texts: Sequence[str]) -> np.ndarray:
        """Return the share of the encoder's length limit that each text takes. Above 1, the text is truncated."""
        return self._encoders["text"].share_of_limit(texts)

    def taught_on(self, modality: str) -> np.ndarray | None:
        """Return the hashes of the inputs that a distilled encoder learnt from, or None for another encoder."""
        encoder = self._encoders[modality]
        return encoder.taught_on() if isinstance(encoder, DistilledEncoder) else None

    def _count_truncated(self, texts: Sequence[str]) -> int:
        """Return how many of the texts are truncated, and warn if truncation makes different texts equal."""
        encoder = self._encoders["text"]
        counts = Counter(texts)
        truncated = list(compress(counts, encoder.share_of_limit(list(counts)) > 1))
        kept_parts = {hash(encoder.part_read(text)) for text in truncated}
        if len(kept_parts) < len(truncated):
            self.warnings.append(
                f"Truncation makes {len(truncated) - len(kept_parts)} texts equal to another text. Raise --max-tokens."
            )
        return sum(counts[text] for text in truncated)

    def _texts(self, texts: Sequence[str]) -> Rows:
        """Encode texts, and record how many were distinct, newly encoded and truncated."""
        rows, encoded = encode_texts(self._encoders["text"], texts)
        truncated = self._count_truncated(texts)
        self.counts["text"] = {"distinct": rows.source.shape[0], "encoded": encoded, "truncated": truncated}
        return rows

    def _images(self, images: Sequence[_ImageCell]) -> Rows:
        """Encode images, and record how many were distinct and newly encoded."""
        by_key = {image.key: image for image in images}
        keys = sorted(by_key)
        vectors, encoded = encode_cached(self._encoders["image"], keys, lambda row: open_image(*by_key[keys[row]][1:]))
        self.counts["image"] = {"distinct": len(keys), "encoded": encoded}
        return Picked(vectors, pd.Index(keys, dtype=object).get_indexer([image.key for image in images]))


class RawInputs:
    """The columns that hold each input's text, images and category, and the features that come from them."""

    def __init__(self, long: LongTable, leaks: Leaks, settings: ImportSettings, *, reads_steps: bool) -> None:
        """Find the input's columns. Without `reads_steps`, a chat is read as release 0.2 read it."""
        self.long = long
        self.settings = settings
        self.text = columns_of(long.input_tables[0], settings.text)
        if not self.text and "text" not in settings.features:
            self.text = next((log.text for log in long.input_logs if log.text), [])
        self.images = columns_of(long.input_tables[0], settings.image) or self._logged_images()
        log_category = next((log.category for log in long.input_logs if log.category), None)
        self.category = settings.category or (
            log_category if log_category and not leaks.forbids(log_category) else None
        )
        used_columns = [long.holder(name).require(name) for name in (*self.text, self.category) if name]
        leaks.refuse("an input", used_columns)
        leaks.refuse_if_it_varies("an input", [name for name in used_columns if not is_one_prompt([name])])
        is_chat_column = holds_requests if reads_steps else holds_chats
        self.is_chat = len(self.text) == 1 and is_chat_column(long.holder(self.text[0]), self.text[0])
        self.reads_steps = reads_steps and self.is_chat
        self.system = self._system_column(leaks) if self.reads_steps else None

    def _system_column(self, leaks: Leaks) -> str | None:
        """Return the column of system prompts, or None if there is none that a router could know when it decides."""
        column = system_column(self.long.holder(self.text[0]), self.text[0])
        if column is None or leaks.forbids(column):
            return None
        try:
            leaks.refuse_if_it_varies("an input", [column])
        except DoubtError:
            self.long.notes.append(f"The column {column!r} differs between models, so no router reads it.")
            return None
        return column

    def _logged_images(self) -> list[str]:
        """Return the image columns that the log's format defines, unless `--encoder hashing` promises no download."""
        images = self.long.models[0].log.images
        if images and self.settings.encoder == "hashing" and self.settings.image_encoder is None:
            self.long.notes.append("The hashing encoder reads no images, so they are not used; add --image-encoder.")
            return []
        return images

    @property
    def modalities(self) -> list[str]:
        return [name for name, columns in (("text", self.text), ("image", self.images)) if columns]

    def texts(self) -> np.ndarray | None:
        """Return each input's text, with chats written out, or None if there is no text column."""
        if not self.text:
            return None
        if self.reads_steps:
            return request_texts(self.long.holder(self.text[0]), self.text[0], self.system)
        return joined_text([input_texts(self.long.holder(column), column) for column in self.text])

    def categories(self) -> np.ndarray | None:
        return self.long.holder(self.category).names(self.category) if self.category else None

    def drop_blank_texts(self) -> None:
        """Drop or refuse the rows with a blank text, unless the inputs also have images."""
        texts = None if self.images else self.texts()
        if texts is not None:
            self.long.drop(self.long.holder(self.text[0]), texts == "", self.text[0], "is no text")

    def drop_broken_images(self) -> None:
        """Drop or refuse the rows with a missing or broken image, and add a column with each image's key.

        This opens every image before any is encoded. Only a row's first image is required.
        """
        long = self.long
        for column in self.images:
            table = long.holder(column)
            keys = []
            causes = []
            key_by_source: dict[Any, str] = {}
            for source in image_sources(table, column, self.settings.image_root):
                # A path that many rows name is opened once. Bytes and loaded images are opened for each row.
                source_id = source if source and isinstance(source[0], str) else id(source)
                try:
                    if source is None and column == self.images[0]:
                        raise InputError("no image is named")
                    if source and source_id not in key_by_source:
                        key_by_source[source_id] = image_key(open_image(*source))
                    keys.append(key_by_source[source_id] if source else "")
                except InputError as error:
                    keys.append(_BROKEN)
                    causes.append(str(error).rstrip("."))
            long.first_rows = long.first_rows.with_column(_KEY_COLUMN.format(column), keys)
            rule = "is a missing or broken image" + (f" ({causes[0]})" if causes and not long.rejects.allowed else "")
            long.drop(table, np.array(keys) == _BROKEN, column, rule)

    def image_names(self) -> list[np.ndarray]:
        """Return columns that identify each input's images. One that is not loaded is identified by its name."""
        if self.images:
            return [self.long.texts(_KEY_COLUMN.format(column)) for column in self.images]
        columns = [column for table in self.long.input_tables if (column := table.find(*IMAGES))]
        return [self.long.texts(column) for column in columns[:1]]

    def _image_cells(self, column: str) -> list[_ImageCell | None]:
        """Return each row's image in a column, or None where the cell is blank."""
        keys = self.long.texts(_KEY_COLUMN.format(column))
        sources = image_sources(self.long.holder(column), column, self.settings.image_root)
        return [_ImageCell(key, *source) if source else None for key, source in zip(keys, sources, strict=True)]

    def chats(self) -> LoggedChats | None:
        """Return the column of each row's chat, or None. It is the router's text, or a column beside that prompt."""
        if self.is_chat:
            return LoggedChats(self.long.holder(self.text[0]), self.text[0], is_the_text=True, system=self.system)
        return LoggedChats.beside_prompts([*self.long.input_tables, *self.long.tables])

    def features(
        self, texts: np.ndarray | None, encoders: CachedEncoders, form: FeatureForm, *, reads_tools: bool
    ) -> dict[str, Rows]:
        """Fit the text and image featurisers, store them in `form`, and return their features by branch."""
        branches: dict[str, Rows] = {}
        if texts is not None:
            chat = Chat(encoders, reads_steps=self.reads_steps, reads_tools=reads_tools)
            text = chat if self.is_chat else Text(encoders)
            text = text.fit({"text": texts})
            branches |= text.transform({"text": texts})
            text.store(form)
            encoders.counts["text"]["shared_characters"] = len(text.boilerplate.prefix + text.boilerplate.suffix)
        if self.images:
            batch = {"image": list(zip(*map(self._image_cells, self.images), strict=True))}
            image = Image(encoders).fit(batch)
            branches |= image.transform(batch)
            image.store(form)
        return branches

    def stored(self, texts: np.ndarray | None) -> pd.DataFrame | None:
        """Return the texts and images as `data.raw_inputs` reads them, or None if there are none."""
        columns: dict[str, Any] = {} if texts is None else {"text": texts}
        for slot, column in enumerate(self.images):
            cells = self._image_cells(column)
            places = [where_kept(cell.source, cell.folder) if cell else "" for cell in cells]
            columns[f"image_{slot}"] = [place if isinstance(place, str) else "" for place in places]
            columns[f"image_{slot}_bytes"] = [place if isinstance(place, bytes) else b"" for place in places]
            columns[f"image_{slot}_key"] = [cell.key if cell else "" for cell in cells]
        return pd.DataFrame(columns, dtype=object) if columns else None

    def seen_test_warnings(self, texts: np.ndarray | None, encoders: CachedEncoders, in_test: np.ndarray) -> list[str]:
        """Return a warning for each encoder that was distilled on inputs which are now test or calibration rows."""
        warnings = []
        for modality in self.modalities:
            taught_on = encoders.taught_on(modality)
            if taught_on is None:
                continue
            names = texts if modality == "text" else self.image_names()[0]
            seen = int(np.isin(text_hashes(np.asarray(names)[in_test]), taught_on).sum())
            if seen:
                warnings.append(
                    f"The {modality} encoder was distilled on the {modality} of {seen:,} test or calibration rows, so "
                    "it may do better there than on new inputs. Import with the split flags of the pair that the "
                    "encoder came from, or distil it from this pair."
                )
        return warnings

    def understood(self) -> dict[str, list[str]]:
        """Return the columns that were used for each role, to show and record how the log was read."""
        category = "the file's name" if self.category == FILE_COLUMN else self.category
        columns = {"text": self.text, "image": self.images, "category": [category] if category else []}
        return columns | {"system_prompt": [self.system] if self.system else []}
