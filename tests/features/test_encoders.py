import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from router_heads import InputError
from router_heads.data.catalog import find_pair
from router_heads.features.encoders import huggingface
from router_heads.features.encoders.base import unit_rows
from router_heads.features.encoders.hashing import HashingEncoder
from router_heads.features.encoders.images import open_image
from router_heads.features.encoders.loading import EncoderLoader
from tests.conftest import files_under
from tests.features.tiny_models import save_images, save_model
from tests.support.logs import all_rows, imported, make_log


def test_hashing_features_are_fixed_and_reflect_shared_words():
    a, b, c, empty = HashingEncoder()(["the red fox", "The RED fox runs", "猫が好き", ""])
    assert (a @ a, a @ b, a @ c, empty @ empty) == pytest.approx((1, 5 / 35**0.5, 0, 0))  # 5 terms of 5 and of 7


def test_text_features_do_not_depend_on_the_batch_and_identity_follows_weights_and_preprocessing():
    first, same, other = (save_model("text", name, seed) for name, seed in (("a", 0), ("b", 0), ("c", 1)))
    encoder = EncoderLoader().load(first, "text")
    np.testing.assert_allclose(encoder(["add 1", "add 2 and 3 and 4"])[0], encoder(["add 1"])[0], atol=1e-6)
    others = ((same, 256), (other, 256), (first, 16))
    assert [EncoderLoader().load(name, "text", n).matches(encoder.identity) for name, n in others] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("template", ["{long} {n}", "{n} {long}", "{long} {n} {long}", "{few_shot} {n}"])
def test_truncation_keeps_what_differs(template):
    prompts = [template.format(n=n, long="same " * 100, few_shot=f"{n % 3} " * 200) for n in range(120)]
    summary = imported(make_log().assign(prompt=prompts), encoder=save_model("text", "model"))
    assert len(np.unique(find_pair("p").train.features("text"), axis=0)) == 72
    assert summary["encoding"]["text"]["truncated"] == (120 if "few_shot" in template else 0)


def test_one_image_text_model_serves_both_and_equal_pixels_are_duplicates():
    log = make_log(60).assign(prompt="add", first=save_images(30) * 2, second=["image 0.png", ""] * 30)
    summary = imported(log, image=["first", "second"], encoder=save_model("both", "model"))
    assert summary["branches"] == {"image": 34, "text": 16}
    assert (summary["encoding"]["image"]["encoded"], all_rows()["group"].nunique()) == (30, 30)
    train = find_pair("p").train
    absent = train.column("id").astype(int) % 2 == 1
    assert not train.features("image")[absent, 16:32].any()
    assert train.features("image")[:, -1].tolist() == (~absent).tolist()


def test_a_classifiers_untrained_pooler_is_not_used_and_broken_images_are_named():
    log = make_log(30).assign(picture=save_images(30))
    model = save_model("image", "model")
    Path("image 4.png").write_bytes(Path("image 4.png").read_bytes()[:200])
    with pytest.raises(InputError, match="row 4, column 'picture': 'image 4.png' is a missing or broken image"):
        imported(log, image="picture", image_encoder=model)
    first = imported(log, image="picture", image_encoder=model, drop_bad_rows=True)
    os.environ["ROUTER_HEADS_CACHE"] = "another cache"
    assert imported(log, image="picture", image_encoder=model, drop_bad_rows=True)["splits"] == first["splits"]


def test_an_image_may_be_in_memory():
    (name,) = save_images(1)
    expected = np.asarray(open_image(name))
    for source in (expected, io.BytesIO(Path(name).read_bytes())):
        assert np.array_equal(open_image(source), expected)


class Counting:
    def __init__(self, weight=1.0, fail_after=None):
        self.weight = weight
        self.fail_after = fail_after
        self.calls = 0

    def __call__(self, texts):
        self.calls += 1
        if self.calls == self.fail_after:
            raise KeyboardInterrupt
        return [[self.weight * len(text), sum(map(ord, text))] for text in texts]


def test_an_interrupted_import_resumes_and_other_weights_miss_the_cache():
    def encoded(encoder, name="p"):
        return imported(make_log(), name, encoder=encoder)["encoding"]["text"]["encoded"]

    with pytest.raises(KeyboardInterrupt):
        encoded(Counting(fail_after=4))  # the probe, then two batches of 32
    assert not Path("pairs").exists()
    assert [encoded(Counting()), encoded(Counting(), "second"), encoded(Counting(weight=2))] == [56, 0, 120]
    for path in Path("cache").iterdir():
        path.write_bytes(b"not a database" * 100)
    assert encoded(Counting()) == 120


def test_texts_of_any_length_come_back_in_their_order_from_several_passes(monkeypatch):
    encoder = EncoderLoader().load(save_model("text", "model"), "text")
    texts = [" ".join(map(str, range(length))) for length in np.random.default_rng(0).permutation(28)]
    alone = np.vstack([encoder([text]) for text in texts])
    monkeypatch.setattr(huggingface, "_CPU_PASS_TOKENS", 40)
    np.testing.assert_allclose(encoder(texts), alone, atol=1e-6)
    assert huggingface.passes_of_like_length([9, 2, 30, 3, 10, 4], most_tokens=20) == [[1, 3, 5], [0, 4], [2]]


def test_a_repeated_import_keeps_vectors_that_differ_by_round_off_and_refuses_others(monkeypatch):
    def import_with_error(error):
        shutil.rmtree("cache", ignore_errors=True)
        monkeypatch.setattr(huggingface, "unit_rows", lambda vectors: unit_rows(vectors) + np.float32(error))
        imported(make_log(60), encoder=model, force=False)
        return files_under("pairs/p/train")

    model = save_model("text", "model")
    assert import_with_error(0) == import_with_error(1e-6)
    with pytest.raises(InputError, match="holds other data"):
        import_with_error(1e-3)
