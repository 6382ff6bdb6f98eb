"""From a text to the token ids that an encoder reads, alike for the torch model and for its exported form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

HEAD_SHARE = 0.25  # of a text that is too long; the rest comes from its end, where few-shot prompts differ
LONG_CHARACTERS = 1 << 18  # from which only a text's ends are tokenised: a tokenizer needs over 100 bytes for each
_END_CHARACTERS = 1 << 15
Tokenize = Callable[[list[str]], list[list[int]]]


@dataclass(frozen=True)
class TextSteps:
    max_tokens: int
    prompt: str = ""  # the model's own, which goes before every text
    pad_with: int | None = None  # for a model that was trained on full-length padding, with no mask

    def tokens(self, tokenize: Tokenize, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text. Of a very long one, those of the middle are left out, which `cut` would drop."""
        short_texts = [self.prompt + text for text in texts if len(text) < LONG_CHARACTERS]
        short_ids = iter(tokenize(short_texts) if short_texts else ())
        return [
            next(short_ids) if len(text) < LONG_CHARACTERS else self._of_both_ends(tokenize, text) for text in texts
        ]

    def _of_both_ends(self, tokenize: Tokenize, text: str) -> list[int]:
        """Each end has twice the tokens that are read, so those at its cut, which may differ, are never among them."""
        size = _END_CHARACTERS
        while 2 * size < len(text):
            head, tail = tokenize([self.prompt + text[:size], text[-size:]])
            if min(len(head), len(tail)) >= 2 * self.max_tokens:
                return head + tail
            size *= 4
        return tokenize([self.prompt + text])[0]

    def cut(self, ids: list[int]) -> list[int]:
        if len(ids) <= self.max_tokens:
            return ids or [0]
        head = max(1, int(HEAD_SHARE * self.max_tokens))
        return ids[:head] + ids[head - self.max_tokens :]

    def padded(self, ids: list[int]) -> list[int]:
        return ids if self.pad_with is None else ids + [self.pad_with] * (self.max_tokens - len(ids))
