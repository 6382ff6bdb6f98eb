"""Distils an encoder into a small one that `import --encoder` takes."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from router_heads.data.catalog import find_stored, stored_folder
from router_heads.data.importing.inputs.unlabelled import file_inputs, training_inputs
from router_heads.data.importing.row_identity import text_hashes
from router_heads.data.importing.settings import Names, names
from router_heads.errors import InputError
from router_heads.features.encoders.base import Encoder, EncoderChoice, EncoderIdentity, encode_all, unit_rows
from router_heads.features.encoders.cache import encode_cached, encode_texts
from router_heads.features.encoders.distillation import Lesson, distil_images, distil_texts, train_tokenizer
from router_heads.features.encoders.images import image_key, open_image
from router_heads.features.encoders.loading import DEFAULTS, MAX_TOKENS, EncoderLoader
from router_heads.features.encoders.portable import (
    DistilledDocument,
    PortableEncoder,
    hashes_file,
    require_replaceable,
    write_distilled,
)
from router_heads.features.encoders.preprocessing import Boilerplate
from router_heads.features.rows import whole
from router_heads.storage.digests import digest
from router_heads.training.runs.settings import checked_seed

log = logging.getLogger(__name__)


class Taught(NamedTuple):
    """A distilled encoder, with the teacher's vectors and the inputs that it was fitted and judged on."""

    student: PortableEncoder
    lesson: Lesson
    items: Sequence[Any]  # the distinct inputs, in the order of the lesson's rows
    names: Sequence[str]  # the texts, or the images' keys


def _load_teacher(choice: EncoderChoice | None, recorded: EncoderIdentity | None, modality: str) -> Encoder:
    """Load the teacher that the user chose. By default it is the pair's `recorded` encoder, if that is pretrained."""
    loader = EncoderLoader()
    if recorded is None:
        return loader.load(choice or DEFAULTS[modality], modality)
    if choice is None and recorded.kind == "huggingface":
        return loader.recorded(recorded, modality)
    return loader.load(choice or DEFAULTS[modality], modality, recorded.max_tokens or MAX_TOKENS)


def _teacher_vectors(teacher: Encoder, texts: list[str]) -> np.ndarray:
    """Return the teacher's vector for each text, scaled to length 1."""
    return unit_rows(whole(encode_texts(teacher, texts)[0]))


def _from_texts(inputs: list[str], teacher: Encoder, recorded: EncoderIdentity | None, seed: int) -> Taught:
    """Distil a text encoder on the distinct inputs, after stripping the boilerplate that they share."""
    boilerplate = recorded.boilerplate if recorded and recorded.boilerplate else Boilerplate.find(inputs)
    texts = sorted({boilerplate.strip(text) for text in inputs} - {""})
    lesson = Lesson.of(len(texts), partial(_teacher_vectors, teacher, texts), seed)
    tokenizer = teacher.tokenizer_json() or train_tokenizer([texts[row] for row in lesson.fitted])
    max_tokens = teacher.steps.max_tokens if teacher.steps else MAX_TOKENS
    student = distil_texts(texts, lesson, partial(_teacher_vectors, teacher), tokenizer, max_tokens)
    return Taught(student, lesson, texts, inputs)


def _from_images(inputs: list[Any], teacher: Encoder, seed: int) -> Taught:
    """Distil an image encoder on the distinct images among the inputs."""
    by_key = {image_key(open_image(source)): source for source in dict.fromkeys(inputs)}
    keys = sorted(by_key)
    sources = [by_key[key] for key in keys]
    lesson = Lesson.of(
        len(keys), lambda: unit_rows(encode_cached(teacher, keys, lambda row: open_image(sources[row]))[0]), seed
    )
    return Taught(distil_images(map(open_image, sources), lesson), lesson, sources, keys)


def distil(
    source: str | Path,
    out: str | Path,
    *,
    teacher: EncoderChoice | None = None,
    text: Names = (),
    image: str | bool = False,
    seed: int = 0,
    encoding: str | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Write a small encoder that imitates a teacher. It reads inputs, and no outcome.

    Args:
        source: A pair or pool, of which only the train split is read, or a file of inputs.
        out: The folder to write.
        teacher: Any encoder that `import` takes. By default the pair's, or else import's default.
        text: A file's text columns, if they have no usual name.
        image: True for a pair's images, or a file's column of images.
        seed: The seed of the fit, and of the choice of inputs that are held out to judge it.
        encoding: The encoding of a text file; by default it is detected.
        force: Whether to replace a distilled encoder in `out`.

    Returns:
        The teacher, the counts of inputs, the size in bytes, and the mean cosine to the teacher on held-out inputs.
    """
    modality = "image" if image else "text"
    seed = checked_seed(seed)
    recorded = None
    require_replaceable(Path(out), force=force)
    is_file = Path(source).exists() or Path(source).suffix[1:].isalpha()
    if is_file and stored_folder(source) is None:
        if image is True:
            raise InputError(f"Name the column of {source} that holds the images, as in --image picture.")
        inputs = file_inputs(Path(source), names(text), image or None, encoding)
    else:
        if text:
            raise InputError("--text names a file's columns. A pair or pool has its text already.")
        stored = find_stored(source)
        if modality == "text" and "text" not in stored.branches and "image" in stored.about.encoders:
            raise InputError(f"{stored.name!r} has images and no text. Add --image.")
        inputs = training_inputs(stored, modality)
        recorded = stored.about.encoders.get(modality)
    teacher_encoder = _load_teacher(teacher, recorded, modality)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        taught = (
            _from_images(inputs, teacher_encoder, seed)
            if image
            else _from_texts(inputs, teacher_encoder, recorded, seed)
        )
    student, lesson, items, input_names = taught
    input_hashes = hashes_file(text_hashes(np.array(input_names, dtype=object)))
    document = DistilledDocument(
        teacher=teacher_encoder.identity.name,
        width=lesson.targets.shape[1],
        inputs=len(items),
        held_out=len(lesson.held_out),
        similarity=lesson.similarity(encode_all(student, modality, [items[row] for row in lesson.held_out])),
        mean_similarity=lesson.similarity(lesson.centre),
        form=student.form,
        taught_on=digest(input_hashes),
    )
    write_distilled(Path(out), document, student, input_hashes)
    figures = ("teacher", "width", "inputs", "held_out", "similarity", "mean_similarity")
    return {"modality": modality, "bytes": student.form.bytes} | {name: getattr(document, name) for name in figures}
