"""Step 2: fit the small models and the probe, measure costs, and write the eight bundled pairs."""

import argparse
import shutil
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from router_heads.data.catalog import BUNDLED
from router_heads.data.manifest import Description, Provenance
from router_heads.data.writing import SplitData, write_pair
from router_heads.features.encoders.base import EncoderIdentity
from router_heads.training.networks.heads import PaperHead
from router_heads.workflows.measuring import measure_call

from . import tasks
from .images import DEBIAN_FOLDER, SPLIT_ROWS, probe_images, router_images, specialist_images
from .models import PatchEncoder, as_input, cnn_specialist, linear_specialist
from .siglip import MODEL, Siglip, read_embeddings

CREDIT = "Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf (Zalando Research, 2017); MIT licence"


def _head_cost(split: SplitData) -> dict[str, float]:
    """Return the GFLOPs and the milliseconds of the paper's head, for one row with this split's branches."""
    inputs = {name: array.shape[1] for name, array in split.features.items()}
    row = {name: torch.zeros(1, width) for name, width in inputs.items()}
    return measure_call(partial(PaperHead(inputs, 4), row))


def _large_answers(data: Path, work: Path) -> dict[str, np.ndarray]:
    """Return SigLIP's class for each of the router's images, from a linear "probe" and "zeroshot"."""
    embeddings = read_embeddings(work, "router")
    probe = make_pipeline(StandardScaler(), LogisticRegressionCV(Cs=np.logspace(-3, 1, 5), cv=4, max_iter=1000))
    probe.fit(read_embeddings(work, "probe"), probe_images(data).labels)
    return {"probe": probe.predict(embeddings), "zeroshot": (embeddings @ read_embeddings(work, "classes").T).argmax(1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEBIAN_FOLDER)
    parser.add_argument("--work", type=Path, required=True, help="the folder that step 1 filled")
    args = parser.parse_args()
    images = router_images(args.data)
    training_images = specialist_images(args.data)
    large = _large_answers(args.data, args.work)
    small = {"linear": linear_specialist(training_images), "cnn": cnn_specialist(training_images)}
    encoder = PatchEncoder(training_images)
    inputs = as_input(images.pixels)
    measured = {
        name: measure_call(partial(model, inputs[:1])) for name, model in (small | {"encoder": encoder}).items()
    }
    measured["large"] = measure_call(partial(Siglip(onednn=False).embed_images, images.pixels[:1]), repeats=16)

    shared = BUNDLED / "arrays"
    shutil.rmtree(shared, ignore_errors=True)
    shared.mkdir(parents=True)
    split_rows = dict(
        zip(SPLIT_ROWS, np.split(np.arange(len(inputs)), np.cumsum(list(SPLIT_ROWS.values()))), strict=False)
    )
    for task, (name, model), (mode, predicted) in product((tasks.items, tasks.shelves), small.items(), large.items()):
        probabilities = model(inputs).double().softmax(1).numpy()
        features = {"image": encoder(inputs).numpy()} | (
            {"hidden": model[:-1](inputs).numpy()} if name == "cnn" else {}
        )
        splits = {
            split: task(
                tasks.Answers(
                    rows,
                    images.labels[rows],
                    probabilities[rows],
                    predicted[rows],
                    {branch: array[rows] for branch, array in features.items()},
                )
            )
            for split, rows in split_rows.items()
        }
        # A shelf has several images, so the models and the encoder run several times for one decision of the head.
        images_per_row = tasks.SHELF_ITEMS if task is tasks.shelves else 1
        head_cost = _head_cost(splits["train"])
        per_image = {"small": measured[name], "large": measured["large"], "encoder": measured["encoder"]}
        about = Description(
            task=task.__name__,
            small=f"{name} specialist",
            large=f"{MODEL}, {'linear probe' if mode == 'probe' else 'zero-shot'}",
            encoders={"image": EncoderIdentity("arrays", "Fashion-MNIST patch encoder")},
            costs={
                unit: {part: images_per_row * cost[unit] for part, cost in per_image.items()}
                | {"head": head_cost[unit]}
                for unit in head_cost
            },
            source=Provenance(credit=CREDIT),
        )
        if task is tasks.shelves:
            about = replace(about, events=list(tasks.EVENTS))
        else:
            about = replace(about, recipes={"confidence": "probabilities", "output": "probabilities"})
        print(write_pair(BUNDLED / f"{about.task}_{name}_{mode}", about, splits, replace=True, shared=shared).name)


if __name__ == "__main__":
    main()
