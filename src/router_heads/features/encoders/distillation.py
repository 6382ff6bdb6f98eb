"""Small encoders that learn to give a teacher's vectors, from inputs alone.

The student for texts is a static table with a vector for each token. A text's vector is their sum, scaled to unit
length, plus a constant. The table starts as model2vec's does: each token goes through the teacher alone, and common
tokens weigh less. It is then fitted to the teacher's vectors of whole inputs, so it learns the user's own language.

The student for images is a small convolutional network on a thumbnail.
"""

import copy
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from torch import Tensor, nn

from router_heads.errors import InputError
from router_heads.features.encoders import tracing
from router_heads.features.encoders.portable import INPUT, PortableEncoder
from router_heads.features.encoders.preprocessing import ImageSteps, TextSteps

log = logging.getLogger(__name__)
_FEWEST_INPUTS = 20
_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 2000
_EVALUATION_ROWS = 256

# The student for texts.
_MOST_UNSEEN_TOKENS = 32_000  # vocabularies list their commonest tokens first
_TRAINED_VOCABULARY_SIZE = 8000
_RARITY = 0.02  # a token with this share of all tokens has half the weight of a rare one
_RIDGE = 1.0
_TEXT_EPOCHS = 10
_TEXT_BATCH_SIZE = 64
_TEXT_LEARNING_RATE = 3e-3

# The student for images.
_SIDE = 64  # pixels
_SHIFT = 4  # in training, each batch is moved by up to so many pixels
_THUMBNAIL = ImageSteps([_SIDE, _SIDE], None, int(Image.Resampling.BILINEAR), None, 1 / 255, [0.5] * 3, [0.5] * 3)
_LAYERS = ((16, 1), (32, 2), (64, 2), (128, 2), (256, 2))  # channels and stride
_IMAGES_SEEN = 50_000  # over all epochs, which sets their number
_FEWEST_IMAGE_EPOCHS = 5
_MOST_IMAGE_EPOCHS = 30
_IMAGE_BATCH_SIZE = 32
_IMAGE_LEARNING_RATE = 3e-3
_IMAGE_WEIGHT_DECAY = 0.05


@dataclass(frozen=True)
class Lesson:
    """The teacher's vector for each input, and which inputs are fitted and which held out."""

    targets: np.ndarray
    fitted: np.ndarray
    held_out: np.ndarray

    @classmethod
    def of(cls, inputs: int, ask_teacher: Callable[[], np.ndarray], seed: int) -> "Lesson":
        """Split the inputs at random, and call `ask_teacher` for their vectors. `inputs` is their number."""
        if inputs < _FEWEST_INPUTS:
            raise InputError(f"Distilling needs {_FEWEST_INPUTS} different inputs or more; got {inputs}.")
        order = np.random.default_rng(seed).permutation(inputs)
        held_out_count = min(_MOST_HELD_OUT, int(_HELD_OUT_SHARE * inputs))
        return cls(ask_teacher(), order[held_out_count:], order[:held_out_count])

    @property
    def centre(self) -> np.ndarray:
        """The teacher's mean vector over the fitted inputs."""
        return self.targets[self.fitted].mean(axis=0)

    def similarity(self, vectors: np.ndarray) -> float:
        """Return the mean cosine between the teacher's vectors of the held-out inputs and these `vectors`."""
        cosines = (vectors * self.targets[self.held_out]).sum(axis=-1) / np.linalg.norm(vectors, axis=-1).clip(1e-12)
        return float(cosines.mean())


def _fit(
    student: nn.Module,
    vectors: Callable[[np.ndarray], Tensor],
    lesson: Lesson,
    optimizers: Sequence[torch.optim.Optimizer],
    *,
    epochs: int,
    batch_size: int,
) -> None:
    """Fit a student to the teacher's unit vectors, and keep the epoch that is closest on the held-out inputs.

    `vectors` gives the student's vectors for some rows. Learning rates fall to zero along a cosine.
    """

    @torch.no_grad()
    def closeness() -> float:
        student.eval()
        parts = np.array_split(lesson.held_out, 1 + len(lesson.held_out) // _EVALUATION_ROWS)
        return lesson.similarity(torch.cat([vectors(part) for part in parts]).numpy())

    schedules = [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs) for optimizer in optimizers]
    best_similarity = closeness()
    best_weights = copy.deepcopy(student.state_dict())
    for epoch in range(1, epochs + 1):
        student.train()
        order = lesson.fitted[torch.randperm(len(lesson.fitted)).numpy()]
        for rows in np.array_split(order, max(1, len(order) // batch_size)):
            loss = -nn.functional.cosine_similarity(vectors(rows), torch.from_numpy(lesson.targets[rows])).mean()
            student.zero_grad()
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
        for schedule in schedules:
            schedule.step()
        similarity = closeness()
        if similarity > best_similarity:
            best_similarity = similarity
            best_weights = copy.deepcopy(student.state_dict())
        if epoch % 5 == 0:
            log.info("Epoch %d of %d: cosine similarity to the teacher %.3f.", epoch, epochs, similarity)
    student.load_state_dict(best_weights)
    student.eval()


def train_tokenizer(texts: Sequence[str]) -> str:
    """Train a tokenizer on the texts, for a teacher that has none, and return it as JSON.

    It works on bytes, so no text is unknown to it.
    """
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=_TRAINED_VOCABULARY_SIZE, min_frequency=2, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return str(tokenizer.to_str())


class _TokenTable(nn.Module):
    """The student for texts: a trainable vector and a fixed weight for each token, and a constant."""

    def __init__(self, table: np.ndarray, weights: np.ndarray) -> None:
        super().__init__()
        self.table = nn.EmbeddingBag.from_pretrained(torch.from_numpy(table), freeze=False, mode="sum", sparse=True)
        self.constant = nn.Parameter(torch.zeros(table.shape[1]))
        self.weights = torch.from_numpy(weights)

    def forward(self, texts: Sequence[np.ndarray]) -> Tensor:
        """Return a vector for each text, which is given as its tokens' rows of the table."""
        rows = torch.from_numpy(np.concatenate(texts))
        starts = torch.from_numpy(np.cumsum([0, *map(len, texts[:-1])]))
        return nn.functional.normalize(self.table(rows, starts, self.weights[rows])) + self.constant

    @torch.no_grad()
    def align(self, texts: Sequence[np.ndarray], targets: np.ndarray) -> None:
        """Transform the table by the linear map that best takes the texts' vectors to the teacher's.

        The map is a ridge regression, shrunk towards the identity.
        """
        student = self(texts)
        teacher = torch.from_numpy(targets)
        centred = student - student.mean(0)
        identity = torch.eye(student.shape[1])
        gram = centred.T @ centred + _RIDGE * identity
        linear_map = torch.linalg.solve(gram, centred.T @ (teacher - teacher.mean(0)) + _RIDGE * identity)
        mean_norm = (student @ linear_map).norm(dim=1).mean().clamp(min=1e-6)
        self.table.weight.copy_(self.table.weight @ linear_map / mean_norm)
        self.constant.copy_((teacher.mean(0) - student.mean(0) @ linear_map) / mean_norm)


class _ExportedTable(nn.Module):
    """A fitted `_TokenTable` as it is exported: it takes token ids, and holds the weighted table in float16."""

    def __init__(self, student: _TokenTable, row_of: np.ndarray) -> None:
        super().__init__()
        self.row_of = torch.from_numpy(row_of.astype(np.int32))
        self.table = (student.table.weight * student.weights[:, None]).detach().half()
        self.constant = student.constant.detach()

    def forward(self, *arrays: Tensor) -> Tensor:
        (ids,) = arrays
        vectors = nn.functional.embedding(self.row_of[ids], self.table).float()
        return nn.functional.normalize(vectors.sum(1)) + self.constant


def distil_texts(
    texts: Sequence[str], lesson: Lesson, teach: Callable[[list[str]], np.ndarray], tokenizer_json: str, max_tokens: int
) -> PortableEncoder:
    """Return a student that is fitted to the lesson's texts. `teach` gives the teacher's vectors of any texts."""
    tokenizer = Tokenizer.from_str(tokenizer_json)
    steps = TextSteps(max_tokens)
    ids = [np.array(steps.cut(encoding.ids)) for encoding in tokenizer.encode_batch(list(texts))]
    vocabulary_size = max(tokenizer.get_vocab().values()) + 1
    counts = np.bincount(np.concatenate([ids[row] for row in lesson.fitted]), minlength=vocabulary_size)
    tokens = np.flatnonzero((counts > 0) | (np.arange(vocabulary_size) < _MOST_UNSEEN_TOKENS))
    row_of = np.full(vocabulary_size, len(tokens))  # all other tokens share a last row, of weight 0
    row_of[tokens] = np.arange(len(tokens))

    pieces = [tokenizer.decode([token]).removeprefix("##").strip() for token in tokens.tolist()]
    token_vectors = teach([piece or "." for piece in pieces])
    table = np.vstack([token_vectors - token_vectors.mean(axis=0), np.zeros_like(token_vectors[:1])])
    weights = np.append(_RARITY / (_RARITY + counts[tokens] / counts.sum()), 0).astype(np.float32)
    student = _TokenTable(table, weights)
    rows = [row_of[text_ids] for text_ids in ids]
    student.align([rows[index] for index in lesson.fitted], lesson.targets[lesson.fitted])

    optimizers = [
        torch.optim.SparseAdam(student.table.parameters(), _TEXT_LEARNING_RATE),
        torch.optim.Adam([student.constant], _TEXT_LEARNING_RATE / 10),
    ]
    _fit(
        student,
        lambda batch: student([rows[index] for index in batch]),
        lesson,
        optimizers,
        epochs=_TEXT_EPOCHS,
        batch_size=_TEXT_BATCH_SIZE,
    )
    example = torch.zeros((1, 3), dtype=torch.int64)
    graph = tracing.traced(_ExportedTable(student, row_of), (example,), [INPUT], "vector", {1: "tokens"})
    return PortableEncoder.of(graph, steps, "float16", tokenizer_json)


class _ThumbnailNetwork(nn.Module):
    """The student for images: a few convolutions, averaged over the image, and a linear layer."""

    def __init__(self, centre: np.ndarray) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        in_channels = 3
        for channels, stride in _LAYERS:
            layers += [nn.Conv2d(in_channels, channels, 3, stride, 1, bias=False), nn.BatchNorm2d(channels), nn.ReLU()]
            in_channels = channels
        self.layers = nn.Sequential(*layers)
        self.output = nn.Linear(in_channels, len(centre))
        with torch.no_grad():  # it starts near the teacher's mean vector
            self.output.weight.mul_(0.1)
            self.output.bias.copy_(torch.from_numpy(centre))

    def forward(self, *arrays: Tensor) -> Tensor:
        (pixels,) = arrays
        return self.output(self.layers(pixels).mean((2, 3)))


def _shifted(pixels: Tensor) -> Tensor:
    """Return a batch of thumbnails, moved by a few pixels in a random direction."""
    left, top = torch.randint(2 * _SHIFT + 1, (2,)).tolist()
    return nn.functional.pad(pixels, [_SHIFT] * 4, mode="replicate")[..., top : top + _SIDE, left : left + _SIDE]


def distil_images(images: Iterable[Any], lesson: Lesson) -> PortableEncoder:
    """Return a student that is fitted to the lesson's images."""
    thumbnails = np.stack([_THUMBNAIL.shaped(image) for image in images])
    student = _ThumbnailNetwork(lesson.centre).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def vectors(rows: np.ndarray) -> Tensor:
        pixels = torch.from_numpy(_THUMBNAIL.scaled(thumbnails[rows]))
        if student.training:
            pixels = _shifted(pixels)
        return student(pixels.contiguous(memory_format=torch.channels_last))

    optimizer = torch.optim.AdamW(student.parameters(), _IMAGE_LEARNING_RATE, weight_decay=_IMAGE_WEIGHT_DECAY)
    epochs = int(np.clip(_IMAGES_SEEN // len(thumbnails), _FEWEST_IMAGE_EPOCHS, _MOST_IMAGE_EPOCHS))
    _fit(student, vectors, lesson, [optimizer], epochs=epochs, batch_size=_IMAGE_BATCH_SIZE)
    graph = tracing.traced(student, (torch.zeros(1, 3, _SIDE, _SIDE),), [INPUT], "vector", {})
    return PortableEncoder.of(graph, _THUMBNAIL, "float32")
