"""Each model gives the vectors that its own library gives, and a stored identity keeps those that it had."""

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from router_heads import InputError, Router, export_router
from router_heads.data.catalog import find_pair
from router_heads.export.encoders import portable
from router_heads.features.encoders import huggingface
from router_heads.features.encoders.base import probes
from router_heads.features.encoders.loading import EncoderLoader
from tests.features.tiny_models import WORDS, save_model
from tests.support.logs import imported, make_log
from tests.support.planted import fit_all

TEXTS = ["add 1", "riddle 2 and 3 and 4 and 5", "fact"]
PROMPTED = {"prompts": {"query": "same same "}, "default_prompt_name": "query"}


def _save_sentence_model(kind, *layers, **options):
    first = modules.Transformer(save_model(kind, "bare"))
    SentenceTransformer(modules=[first, *layers], **options).save("model", create_model_card=False)
    return "model"


@pytest.mark.parametrize(
    ("kind", "layers", "options"),
    [
        ("text", lambda: [modules.Pooling(16, "cls"), modules.Normalize()], {}),
        ("causal", lambda: [modules.Pooling(16, "lasttoken")], PROMPTED),
        ("text", lambda: [modules.Pooling(16, "mean", include_prompt=False)], PROMPTED),
        ("t5 encoder", lambda: [modules.Pooling(16, "mean"), modules.Dense(16, 8)], {}),
    ],
    ids=["as BGE", "as Qwen3-Embedding", "a prompt that is not pooled", "as Sentence-T5"],
)
def test_a_sentence_model_gives_its_librarys_vectors_and_so_does_its_export(kind, layers, options):
    name = _save_sentence_model(kind, *layers(), **options)
    expected = np.vstack([SentenceTransformer(name).encode([text], normalize_embeddings=True) for text in TEXTS])
    encoder = EncoderLoader().load(name, "text")
    np.testing.assert_allclose(encoder(TEXTS), expected, atol=1e-5)
    np.testing.assert_allclose(portable(encoder, "text")(TEXTS), expected, atol=1e-5)
    assert not EncoderLoader().load(name, "text", as_0_1=True).matches(encoder.identity)
    assert EncoderLoader().recorded(encoder.identity, "text").matches(encoder.identity)


def test_a_model_that_asks_for_the_mean_keeps_its_identity():
    name = _save_sentence_model("text", modules.Pooling(16, "mean"), modules.Normalize())
    encoder = EncoderLoader().load(name, "text")
    assert encoder.identity == EncoderLoader().load(name, "text", as_0_1=True).identity
    np.testing.assert_allclose(encoder(TEXTS), SentenceTransformer(name).encode(TEXTS), atol=1e-5)


def test_what_was_trained_on_the_mean_keeps_the_mean():
    log = make_log()
    imported(log, encoder=save_model("text", "model"))
    fit_all("p", max_epochs=1)
    _save_sentence_model("text", modules.Pooling(16, "cls"))  # the same weights, with the pooling that 0.1 ignored
    train = find_pair("p").train
    for with_encoder in (True, False):
        export_router("router", with_encoder=with_encoder)
        router = Router.load("router")
        scores = router.decide(text=log.prompt[train.column("id").astype(int)]).score
        assert scores == pytest.approx(router.decide({"text": train.features("text")}).score, abs=1e-5)
    assert imported(log, "new", encoder="model")["encoders"]["text"]["pooling"] == "own"
    assert not np.allclose(find_pair("new").train.features("text"), train.features("text"), atol=0.01)


def test_an_encoder_only_t5_loads():
    name = save_model("t5 encoder", "model")
    ids = torch.tensor([[WORDS.index(word) for word in ("[CLS]", "add", "1", "[SEP]")]])
    mean = transformers.T5EncoderModel.from_pretrained(name)(ids).last_hidden_state.mean(1).detach()
    np.testing.assert_allclose(EncoderLoader().load(name, "text")(TEXTS)[:1], mean / mean.norm(), atol=1e-5)


def test_a_masked_autoencoder_gives_the_same_vector_twice(monkeypatch):
    name = save_model("masked", "model")
    images = probes("image")
    encoder = EncoderLoader().load(name, "image")
    former = EncoderLoader().load(name, "image", as_0_1=True)
    assert np.array_equal(encoder(images), encoder(images))
    np.testing.assert_allclose(portable(encoder, "image")(images), encoder(images), atol=1e-5)
    assert not former.matches(encoder.identity)
    monkeypatch.setattr(huggingface.ImageEncoder, "vectors", lambda *given: torch.rand(1, 4))
    with pytest.raises(InputError, match="gives a different vector each time"):
        EncoderLoader().load(name, "image")


@pytest.mark.parametrize("words", [3, 27], ids=["short", "nearly all that is read"])
def test_a_long_chat_keeps_its_last_user_turn(words):
    def chat(n):
        turns = [
            ("system", f"{n % 2} " + "same " * 50),
            ("user", f"{n} " + "and " * (words - 1)),
            ("assistant", "fact " * 50),
            ("tool", f"{n % 2} " + "riddle " * 50 + f"{n % 2}"),
        ]
        return [{"role": role, "content": content} for role, content in turns]

    imported(make_log().assign(prompt=[chat(n) for n in range(120)]), encoder=save_model("text", "model"))
    assert len(np.unique(find_pair("p").train.features("text"), axis=0)) == 72


def test_a_system_message_after_the_task_does_not_push_it_out():
    """Claude Code opens the user's turn with a reminder, and follows it with a long description of the machine."""

    def chat(n):
        turns = [
            ("system", "same " * 50),
            ("user", "fact " * 10 + f"{n}"),
            ("system", f"{n % 2} " + "riddle " * 50 + f"{n % 2}"),
        ]
        return [{"role": role, "content": content} for role, content in turns]

    imported(make_log().assign(prompt=[chat(n) for n in range(120)]), encoder=save_model("text", "model"))
    assert len(np.unique(find_pair("p").train.features("text"), axis=0)) == 72
