"""A very long text is read in pieces, and gets the features that it would get whole."""

import random
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from router_heads.features import spelling
from router_heads.features.encoders import hashing
from router_heads.features.encoders.preprocessing import LONG_CHARACTERS, TextSteps
from router_heads.plans.known import lots_of

_BITS = [
    "add",
    "Riddle",
    "17",
    "ß",
    "İ",
    "a\u0345",
    "猫",
    "が",
    "，",
    "🙂",
    ".",
    "_",
    " ",
    " ",
    "\n",
    "\u00a0",
    " " * 40,
]


def _text(length, seed=0):
    return "".join(random.Random(seed).choices(_BITS, k=length))


def test_pieces_change_no_hashed_feature_and_no_lot(monkeypatch):
    texts = [*(_text(500, seed) for seed in range(20)), "x" * 100, " " * 100, "猫" * 100]
    features = hashing.HashingEncoder()(texts)
    lots = lots_of(texts)
    for module in (spelling, hashing):
        monkeypatch.setattr(module, "PIECE_CHARACTERS", 7)
    assert np.array_equal(hashing.HashingEncoder()(texts), features)
    assert np.array_equal(lots_of(texts), lots)


def _word_pieces():
    return Tokenizer.from_file(str(Path(__file__).parents[1] / "formats/a50002a/model/tokenizer.json"))


def _byte_pairs():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    tokenizer.train_from_iterator([_text(2000)], trainers.BpeTrainer(vocab_size=300, show_progress=False))
    return tokenizer


@pytest.mark.parametrize("make_tokenizer", [_word_pieces, _byte_pairs])
def test_only_the_ends_are_tokenised_and_the_same_tokens_are_read(make_tokenizer):
    tokenizer = make_tokenizer()
    tokenizer.no_truncation()
    lengths = []

    def tokenize(texts):
        lengths.extend(map(len, texts))
        return [tokenizer.encode(text).ids for text in texts]

    steps = TextSteps(max_tokens=64, prompt="query: ")
    long_text = _text(LONG_CHARACTERS // 3)
    texts = ["add 17", long_text, long_text + " " * 40_000, "riddle"]
    read = [steps.cut(ids) for ids in steps.tokens(tokenize, texts)]
    assert max(lengths) < len(long_text) / 2
    assert read == [steps.cut(tokenizer.encode(f"query: {text}").ids) for text in texts]
