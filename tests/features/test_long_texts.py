"""A very long text is read in pieces, and gets the features that it would get whole, or those of its two ends."""

import random
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from router_heads.features import spelling
from router_heads.features.encoders import hashing
from router_heads.features.encoders.base import EncoderIdentity
from router_heads.features.encoders.loading import EncoderLoader
from router_heads.features.encoders.preprocessing import LONG_CHARACTERS, TextSteps
from router_heads.plans.known import lots_of
from tests.support.logs import imported, make_log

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
    long_text = _text(5 * LONG_CHARACTERS)
    texts = ["add 17", long_text, long_text + " " * 40_000, "riddle"]
    read = [steps.cut(ids) for ids in steps.tokens(tokenize, texts)]
    assert max(lengths) < len(long_text) / 2
    assert read == [steps.cut(tokenizer.encode(f"query: {text}").ids) for text in texts]


def test_hashing_reads_the_two_ends_unless_an_earlier_release_recorded_it():
    head, tail = "alpha " * 16, " omega" * 48  # a quarter and three quarters of 12 tokens, at 32 characters each
    text = f"{head}{'middle ' * 500}{tail}"
    of_all, of_the_ends = hashing.HashingEncoder()([text, head + tail])
    capped = EncoderLoader().load("hashing", "text", max_tokens=12)
    released = EncoderIdentity("hashing", "hashing", "hashing-1-512")
    assert of_all @ of_the_ends < 0.9
    assert np.array_equal(EncoderLoader().recorded(capped.identity, "text")([text])[0], of_the_ends)
    assert np.array_equal(EncoderLoader().recorded(released, "text")([text])[0], of_all)


def test_import_counts_what_hashing_cuts_and_more_tokens_lift_the_limit():
    log = make_log(60)
    log["prompt"] = [f"{row // 2} {'a ' * 3000}{row} {'b ' * 4000}{row // 2}" for row in range(60)]
    cut = imported(log)
    assert cut["encoding"]["text"]["truncated"] == 60
    assert "Truncation makes 30 texts equal to another text. Raise --max-tokens." in cut["warnings"]
    assert imported(log, max_tokens=512)["encoding"]["text"]["truncated"] == 0
