"""From a text to the token ids that an encoder reads, alike for the torch model and for its exported form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

HEAD_SHARE = 0.25  # of a text that is too long; the rest comes from its end, where few-shot prompts differ
Tokenize = Callable[[list[str]], list[list[int]]]


@dataclass(frozen=True)
class TextSteps:
    max_tokens: int
    prompt: str = ""  # the model's own, which goes before every text
    pad_with: int | None = None  # for a model that was trained on full-length padding, with no mask

    def tokens(self, tokenize: Tokenize, texts: Sequence[str]) -> list[list[int]]:
        return tokenize([self.prompt + text for text in texts])

    def cut(self, ids: list[int]) -> list[int]:
        if len(ids) <= self.max_tokens:
            return ids or [0]
        head = max(1, int(HEAD_SHARE * self.max_tokens))
        return ids[:head] + ids[head - self.max_tokens :]

    def padded(self, ids: list[int]) -> list[int]:
        return ids if self.pad_with is None else ids + [self.pad_with] * (self.max_tokens - len(ids))
