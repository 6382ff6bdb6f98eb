import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from router_heads import Guarantee, InputError, Router, distil, export_router
from router_heads.data.catalog import find_pair
from router_heads.features.encoders.hashing import HashingEncoder
from router_heads.features.encoders.loading import EncoderLoader
from tests.conftest import files_under
from tests.features.tiny_models import WORDS, save_model
from tests.support.logs import all_rows, imported, make_log
from tests.support.planted import fit_all


def _texts(count, seed):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS[5:45], 6)) for _ in range(count)]


def _cosine(student, teacher, inputs):
    """Apart from the mean vector, which any student can learn."""
    ours, theirs = (vectors - vectors.mean(axis=0) for vectors in (student(inputs), np.asarray(teacher(inputs))))
    return np.mean((ours * theirs).sum(axis=1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1))


def test_a_pairs_encoder_is_distilled_imported_and_exported(cli):
    log = make_log(300).assign(prompt=_texts(300, 0))
    imported(log, encoder=save_model("text", "model"))
    splits = all_rows()["split"]
    result = cli("distil", "p", "--out", "small", "--json").json
    assert (result["inputs"], result["held_out"], result["width"]) == (180, 18, 16)
    assert result["similarity"] > result["mean_similarity"]
    teacher, student = (EncoderLoader().load(name, "text") for name in ("model", "small"))
    assert _cosine(student, teacher, _texts(100, 1)) > 0.8

    assert not any("distilled" in warning for warning in imported(log, encoder="small")["warnings"])
    assert all_rows()["split"].equals(splits)
    assert any(
        "distilled on the text of" in text for text in imported(log, "other", encoder="small", seed=1)["warnings"]
    )
    fit_all("p", max_epochs=1)
    assert export_router("router")["held_encoders"]["text"]["precision"] == "float16"
    cli("distil", "p", "--out", "small").refused("--force")
    shutil.rmtree("small")
    cli("export", "--out", "router").refused("holds a text encoder, and the new router would not")
    cli("export", "--out", "other", "--encoder", "./small").refused("./small: no such folder")
    router = Router.load("router")
    train = find_pair("p").train
    scores = router.decide(text=log.prompt[train.column("id").astype(int)]).score
    assert scores == pytest.approx(router.decide({"text": train.features("text")}).score, abs=1e-6)


def test_distillation_reads_train_inputs_alone_and_repeats_exactly():
    log = make_log(100).assign(prompt=_texts(100, 0), split=["train"] * 60 + ["validation"] * 20 + ["test"] * 20)
    imported(log, split="split")
    shutil.rmtree("pairs/p/test")
    shutil.rmtree("pairs/p/validation")
    distil("p", "first", teacher="hashing")
    log.assign(prompt=_texts(60, 0) + _texts(40, 5), small=False).to_csv("log.csv", index=False)
    distil("log.csv", "second", teacher="hashing")
    assert files_under("first") == files_under("second")
    assert _cosine(EncoderLoader().load("first", "text"), HashingEncoder(), _texts(100, 1)) > 0.5


def test_a_guarantee_warns_of_calibration_rows_that_the_encoder_learnt_from():
    fresh = make_log(100).assign(prompt=_texts(100, 7))
    fresh.to_csv("fresh.csv", index=False)
    distil("fresh.csv", "small", teacher="hashing")
    imported(make_log().assign(prompt=_texts(120, 0)), encoder="small")
    fit_all("p", max_epochs=1)
    card = export_router("router", guarantee=Guarantee("calls", 0.5), calibration="fresh.csv")
    assert "distilled on 100 of the calibration file's texts" in card["about"]["warnings"][-1]


def _colour(images):
    return np.array([np.asarray(image).mean(axis=(0, 1)) - 128 for image in images])


def test_an_image_student_learns_what_its_teacher_sees():
    colours = np.random.default_rng(0).integers(256, size=(100, 3))
    images = [Image.new("RGB", (30, 20), tuple(colour)) for colour in colours.tolist()]
    imported(make_log(60).assign(picture=images[:60]), image="picture", image_encoder=_colour)
    assert distil("p", "small", teacher=_colour, image=True)["modality"] == "image"
    assert _cosine(EncoderLoader().load("small", "image"), _colour, images[60:]) > 0.7
    with pytest.raises(InputError, match="does not encode text"):
        EncoderLoader().load("small", "text")


def test_what_cannot_be_distilled_is_refused_and_harms_nothing(cli):
    Path("few.txt").write_text("One\nTwo\n")
    cli("distil", "few.txt", "--out", "small", "--teacher", "hashing").refused("20 different inputs or more; got 2")
    cli("distill", "items_linear_probe", "--out", "small").refused("has images and no text")
    cli("distil", "items_linear_probe", "--out", "small", "--image").refused("is stored without its images")
    cli("distil", "fwe.txt", "--out", "small").refused("no such file")
    cli("distil", "few.txt", "--out", "small", "--image").refused("Name the column")
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("Keep")
    cli("distil", "few.txt", "--out", "mine").refused("Choose a new or empty folder")
    assert not Path("small").exists()
