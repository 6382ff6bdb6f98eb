"""Reads the inputs to distil an encoder on, from a pair's or pool's train split or from a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.data.importing.adapters import read_logs
from router_heads.data.importing.inputs.input_cells import image_sources, input_texts, joined_text
from router_heads.data.importing.models import columns_of, stacked
from router_heads.data.importing.settings import ImportSettings
from router_heads.data.importing.splitting import TRAIN, own_splits
from router_heads.data.importing.tables.text import read_text
from router_heads.data.pool import Dataset
from router_heads.data.raw_inputs import raw_inputs
from router_heads.errors import InputError, listing
from router_heads.features.encoders.images import where_kept
from router_heads.features.spelling import clean_text


def training_inputs(stored: Dataset, modality: str) -> list[Any]:
    """Return the texts or images of a stored train split."""
    inputs = raw_inputs(stored.train, modality, np.arange(len(stored.train)))
    return list(inputs) if modality == "text" else [image for images in inputs for image in images if image is not None]


def file_inputs(path: Path, text: Sequence[str], image: str | None, encoding: str | None) -> list[Any]:
    """Return a file's texts or images. A table with a column `split` gives only its train rows."""
    settings = ImportSettings(text=text, image=image or (), encoding=encoding)
    if path.suffix.lower() == ".txt" and not image:
        return [clean_text(line) for line in read_text(path, encoding=encoding).split("\n")]
    log = stacked(read_logs([path], settings))
    table = log.table
    if table.find("split"):
        table = table.take(np.flatnonzero(own_splits(table, "split") == TRAIN))
    if image:
        return [where_kept(*source) for source in image_sources(table, image, None) if source]
    columns = columns_of(table, text) or log.text
    if not columns:
        raise InputError(
            f"{table.source}: name its inputs with --text or --image. It has {listing(table.columns, 30)}."
        )
    return list(joined_text([input_texts(table, column) for column in columns]))
