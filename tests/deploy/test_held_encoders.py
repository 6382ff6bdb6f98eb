"""An exported router holds its encoders, and decides on raw inputs as evaluation did."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from router_heads import Guarantee, InputError, Router, export_router
from router_heads.data import writing
from router_heads.data.catalog import find_pair
from router_heads.export import encoders
from router_heads.export.pair_router import RouterExport
from tests.conftest import run_python
from tests.features.test_encoders import Counting
from tests.features.tiny_models import save_images, save_model
from tests.support.logs import imported, make_log
from tests.support.planted import fit_all

WITHOUT_TORCH = """
import json, sys
sys.modules.update(dict.fromkeys("torch transformers sentence_transformers huggingface_hub onnx pandas scipy".split()))
from router_heads import Router
texts, images = json.loads(sys.argv[1])
router = Router.load("router")
print(json.dumps([router.decide(text=text, image=tuple(image)).score for text, image in zip(texts, images)]))
"""


def _stored_scores(router, split):
    return router.decide({name: split.features(name) for name in router.card["inputs"]}).score


def test_raw_text_and_images_are_decided_where_torch_and_transformers_cannot_be_imported():
    log = make_log(60).assign(first=save_images(60), second=["image 0.png", ""] * 30)
    imported(log, image=["first", "second"], encoder=save_model("clip", "model"))
    fit_all("p", max_epochs=2)
    card = export_router("exported")
    assert set(card["held_encoders"]) == {"text", "image"}
    assert card["encoder_checks"]["validation"] | {"largest_score_change": 0} == {
        "rows": 12,
        "changed": 0,
        "largest_score_change": 0,
    }
    shutil.rmtree("model")
    pickle.loads(pickle.dumps(Router.load("exported"))).save("router")
    train = find_pair("p").train
    rows = log.iloc[train.column("id").astype(int)]
    raw = [
        rows.prompt.tolist(),
        [[first, second or None] for first, second in zip(rows["first"], rows.second, strict=True)],
    ]
    scores = run_python("-c", WITHOUT_TORCH, json.dumps(raw)).json
    assert scores == pytest.approx(_stored_scores(Router.load("router"), train), abs=1e-5)

    Path("router/tokenizer.json").write_text("{}")
    with pytest.raises(InputError, match="tokenizer.json is damaged"):
        Router.load("router")


@pytest.fixture
def log():
    log = make_log(600)
    log["prompt"] += " " + log.id.astype(int).mod(199).astype(str)
    imported(log, encoder=save_model("text", "model"), calibration=0.3)
    fit_all("p", max_epochs=3)
    return log


def test_int8_gets_thresholds_a_guarantee_and_a_count_from_the_scores_that_are_served(log, monkeypatch, caplog):
    exact = export_router("exact")
    calibrated = []
    set_guarantee = RouterExport.set_guarantee
    monkeypatch.setattr(RouterExport, "set_guarantee", lambda *all: calibrated.append(all[2]) or set_guarantee(*all))
    card = export_router("router", int8=True)
    assert [own["held_encoders"]["text"]["precision"] for own in (exact, card)] == ["float32", "int8"]
    router = Router.load("router")
    pair = find_pair("p")
    texts = log.prompt[pair.validation.column("id").astype(int)].tolist()
    served = router.decide(text=texts)
    assert served.score.tolist() == [router.decide(text=text).score for text in texts]
    before = Router.load("exact").with_budget(card["policy"]["budget"]).decide(text=texts)
    check = card["encoder_checks"]["validation"]
    assert (check["rows"], check["changed"]) == (len(texts), (served.call != before.call).sum())
    assert check["largest_score_change"] == pytest.approx(np.abs(served.score - before.score).max(), rel=0.05)
    assert check["largest_score_change"] > 10 * card["round_off"]
    for budget in (10, 30, 60):
        assert router.with_budget(budget).decide(text=texts).call.mean() == pytest.approx(
            card["budgets"][budget]["call"]
        )
        assert np.abs(served.score - card["budgets"][budget]["threshold"]).min() <= 1.01 * card["round_off"]
    assert card["measured"]["validation"]["metric"] == pytest.approx(pair.validation.outcomes.metric(served.call))

    assert "Pass raw inputs" not in caplog.text
    _stored_scores(router, pair.train)
    assert "Pass raw inputs" in caplog.text

    fresh = log.iloc[pair.calibration.column("id").astype(int)]
    fresh.to_csv("fresh.csv", index=False)
    for file in (None, "fresh.csv"):
        export_router("router", int8=True, guarantee=Guarantee("calls", 0.3), calibration=file)
        assert np.sort(calibrated.pop()) == pytest.approx(np.sort(router.decide(text=fresh.prompt).score), abs=1e-7)
    log.to_csv("used.csv", index=False)
    with pytest.raises(InputError, match="are in the pair's train or validation split"):
        export_router("router", int8=True, guarantee=Guarantee("calls", 0.3), calibration="used.csv")


def test_an_encoder_that_is_left_out_or_cannot_be_exported_works_as_before(log, cli, monkeypatch):
    expected = Router.load(cli("export", "--out", "router").ok() and "router").decide(text="add 1").score
    cli("export", "--out", "router", "--no-encoder").ok()
    assert sorted(os.listdir("router")) == ["card.md", "router.json", "router.onnx"]
    assert Router.load("router").decide(text="add 1").score == pytest.approx(expected, abs=1e-5)

    monkeypatch.setattr(encoders, "MOST_WEIGHT_BYTES", 100)
    assert "does not hold its text encoder (its weights exceed" in " ".join(
        cli("export", "--out", "router").ok().out.split()
    )
    assert Router.load("router").decide(text="add 1").score == pytest.approx(expected, abs=1e-5)
    cli("export", "--out", "router", "--int8").refused("--int8 needs an exported", "its weights exceed")


def test_an_export_that_gives_other_vectors_is_not_held(monkeypatch):
    imported(
        make_log(30).assign(picture=save_images(30)),
        image="picture",
        encoder="hashing",
        image_encoder=save_model("image", "model"),
    )
    fit_all("p", max_epochs=1)
    steps = encoders._image_steps
    monkeypatch.setattr(encoders, "_image_steps", lambda settings: steps(settings | {"image_std": 0.1}))
    monkeypatch.setattr(
        encoders.tracing, "with_dynamo_exporter", encoders.tracing.with_torchscript_exporter
    )  # which is quicker
    assert "gives other vectors" in export_router("router")["about"]["warnings"][-1]
    monkeypatch.setattr(encoders, "_image_steps", steps)
    for name in save_images(30):
        Path(name).unlink()
    assert "has moved or changed" in export_router("router")["about"]["warnings"][-1]


def test_a_users_function_is_never_held():
    imported(make_log(), encoder=Counting())
    fit_all("p", max_epochs=1)
    assert "it is your own function" in export_router("router")["about"]["warnings"][-1]


def test_a_pair_without_its_raw_inputs_gets_them_when_its_import_is_repeated():
    imported(make_log(), encoder=save_model("text", "model"))
    old = find_pair("p")
    splits = {split.name: split for split in (old.train, old.validation, old.open_test(id))}
    data = {
        name: writing.SplitData(split.rows(), {"text": np.array(split.features("text"))})
        for name, split in splits.items()
    }
    writing.write_pair(old.folder, old.about, data)
    fit_all("p", max_epochs=1)
    card = export_router("router")
    assert "checked on built-in inputs only" in card["about"]["warnings"][-1]
    assert ("held_encoders" in card, "encoder_checks" in card) == (True, False)
    with pytest.raises(InputError, match="repeating that command adds them"):
        export_router("router", int8=True)
    imported(make_log(), encoder="model", force=False)
    assert export_router("router", int8=True)["encoder_checks"]["validation"]["rows"] == 24


def test_an_encoder_that_differs_only_on_the_pairs_own_inputs_is_refused(log, monkeypatch):
    encode = encoders.HeldEncoders.encode
    monkeypatch.setattr(encoders.HeldEncoders, "encode", lambda *arguments: encode(*arguments)[::-1])
    with pytest.raises(InputError, match="changes a validation score by .* --no-encoder"):
        export_router("router")
