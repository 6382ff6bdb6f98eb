"""What is done to a text or an image before an encoder reads it.

These steps are stored with an encoder, so a torch model and its exported form are given the same numbers.
"""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

import numpy as np

_SHORTEST_BOILERPLATE = 200  # characters; a shorter one leaves the encoder enough room
_OUTLIERS = 0.05  # the share of the sorted texts, at each end, that need not have the boilerplate

HEAD_SHARE = 0.25  # of a text that is too long; the rest comes from its end, where few-shot prompts differ
LONG_CHARACTERS = 1 << 14  # from this length on, only a text's ends are tokenised, to save time and memory
_END_CHARACTERS = 1 << 12
Tokenize = Callable[[list[str]], list[list[int]]]


def _shared_start(texts: Collection[str]) -> str:
    """Return the start that nearly all the texts share, without a word that it cuts; "" if it is short."""
    ordered = sorted(texts)
    skip = int(_OUTLIERS * len(ordered))
    shared = commonprefix([ordered[skip], ordered[-1 - skip]])  # noqa: RUF071
    if len(ordered) < 2 or len(shared) < _SHORTEST_BOILERPLATE:
        return ""
    cut_word = re.search(r"\w{0,30}$", shared)
    return shared[: cut_word.start()] if cut_word else shared


@dataclass(frozen=True)
class Boilerplate:
    """Text that nearly all prompts start or end with. It is removed, so that the encoder sees what differs."""

    prefix: str = ""
    suffix: str = ""

    @classmethod
    def find(cls, texts: Collection[str]) -> "Boilerplate":
        """Return the start and the end that nearly all the distinct texts share."""
        distinct = set(texts)
        prefix = _shared_start(distinct)
        reversed_rests = {text.removeprefix(prefix)[::-1] for text in distinct}
        return cls(prefix, _shared_start(reversed_rests)[::-1])

    def strip(self, text: str) -> str:
        return text.removeprefix(self.prefix).removesuffix(self.suffix)


@dataclass(frozen=True)
class TextSteps:
    """The steps from a text to the token ids that an encoder reads."""

    max_tokens: int
    prompt: str = ""  # which the model defines, and which goes before every text
    pad_with: int | None = None  # for a model that was trained on full-length padding, with no mask

    def tokens(self, tokenize: Tokenize, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each text. For a very long text, the middle is left out, as `cut` would drop it."""
        short_texts = [self.prompt + text for text in texts if len(text) < LONG_CHARACTERS]
        short_ids = iter(tokenize(short_texts) if short_texts else ())
        return [
            next(short_ids) if len(text) < LONG_CHARACTERS else self._ids_of_both_ends(tokenize, text) for text in texts
        ]

    def _ids_of_both_ends(self, tokenize: Tokenize, text: str) -> list[int]:
        """Return the token ids of a text's two ends.

        Each end has at least twice the tokens that are read. So the tokens where it was cut off, which may differ from
        the whole text's, are never read.
        """
        size = _END_CHARACTERS
        while 2 * size < len(text):
            head, tail = tokenize([self.prompt + text[:size], text[-size:]])
            if min(len(head), len(tail)) >= 2 * self.max_tokens:
                return head + tail
            size *= 4
        return tokenize([self.prompt + text])[0]

    def cut(self, ids: list[int]) -> list[int]:
        """Return at most `max_tokens` ids, from the start and the end. An empty list becomes `[0]`."""
        if len(ids) <= self.max_tokens:
            return ids or [0]
        head = max(1, int(HEAD_SHARE * self.max_tokens))
        return ids[:head] + ids[head - self.max_tokens :]

    def padded(self, ids: list[int]) -> list[int]:
        """Return the ids padded to `max_tokens`, if the model needs that."""
        return ids if self.pad_with is None else ids + [self.pad_with] * (self.max_tokens - len(ids))


@dataclass(frozen=True)
class ImageSteps:
    """The steps from an image to the pixels that an encoder reads.

    Resize it to `size`, or so that the shorter side is `shortest`; take the middle `crop`; scale each channel.
    """

    size: list[int] | None  # width and height
    shortest: int | None
    resample: int  # Pillow's number for the filter
    crop: list[int] | None
    scale: float
    mean: list[float]
    deviation: list[float]

    def _resized(self, image: Any) -> Any:
        if self.size:
            return image.resize(tuple(self.size), self.resample)
        if not self.shortest:
            return image
        short, long = sorted(image.size)
        longest = int(self.shortest * long / short)
        size = (self.shortest, longest) if image.width <= image.height else (longest, self.shortest)
        return image.resize(size, self.resample)

    def shaped(self, image: Any) -> np.ndarray:
        """Return the resized and cropped image as `(height, width, 3)` bytes."""
        image = self._resized(image)
        if self.crop:
            left = (image.width - self.crop[0]) // 2
            top = (image.height - self.crop[1]) // 2
            image = image.crop((left, top, left + self.crop[0], top + self.crop[1]))
        return np.asarray(image)

    def scaled(self, images: np.ndarray) -> np.ndarray:
        """Return `(images, height, width, 3)` bytes as `(images, 3, height, width)` floats."""
        mean = np.array(self.mean, np.float32)
        deviation = np.array(self.deviation, np.float32)
        values = (images.astype(np.float32) * np.float32(self.scale) - mean) / deviation
        return np.ascontiguousarray(values.transpose(0, 3, 1, 2))
