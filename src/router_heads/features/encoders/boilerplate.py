"""Text that nearly all prompts start or end with. It is removed, so that the encoder sees what differs."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from os.path import commonprefix

SHORTEST = 200  # characters; less leaves the encoder room enough
OUTLIERS = 0.05


def _shared_start(texts: Collection[str]) -> str:
    ordered = sorted(texts)
    skip = int(OUTLIERS * len(ordered))
    shared = commonprefix([ordered[skip], ordered[-1 - skip]])  # noqa: RUF071
    if len(ordered) < 2 or len(shared) < SHORTEST:
        return ""
    cut_word = re.search(r"\w{0,30}$", shared)
    return shared[: cut_word.start()] if cut_word else shared


@dataclass(frozen=True)
class Boilerplate:
    prefix: str = ""
    suffix: str = ""

    @classmethod
    def find(cls, texts: Collection[str]) -> "Boilerplate":
        distinct = set(texts)
        prefix = _shared_start(distinct)
        return cls(prefix, _shared_start({text.removeprefix(prefix)[::-1] for text in distinct})[::-1])

    def strip(self, text: str) -> str:
        return text.removeprefix(self.prefix).removesuffix(self.suffix)
