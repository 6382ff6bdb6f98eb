"""The time of one decision on features of the paper's widths: an exported router beside the torch head."""

import contextlib
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))


from benchmarks.generated import SHAPES, generated_pair
from router_heads.deploy.router import Router
from router_heads.studies.scorers import Checkpoint
from router_heads.training.runs.run import Run
from router_heads.training.runs.settings import Fit, LoggerSettings, TrainerSettings
from router_heads.workflows.exporting import export_router
from router_heads.workflows.measuring import latency_ms
from router_heads.workflows.training import train

REPEATS = 3000


@torch.inference_mode()
def _torch_decision(head: torch.nn.Module, objective: torch.nn.Module, row: dict[str, np.ndarray]) -> bool:
    return bool(objective(head({name: torch.from_numpy(values)[None] for name, values in row.items()})) > 0)


def main() -> None:
    print("| Widths | Router, 1 thread | Router, 2 threads | torch head, 1 thread | Ratio at 1 thread |")
    for name in SHAPES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            pair = generated_pair(Path("pairs"), name, (500, 200))
            fit = Fit(name, trainer=TrainerSettings(max_epochs=1, accelerator="cpu"))
            checkpoint = Checkpoint(Run(train([fit], logger=LoggerSettings("none"), progress=False).fitted[0]), pair)
            export_router("router")
            row = {branch: np.array(pair.validation.features(branch)[0]) for branch in pair.branches}
            one, two = (latency_ms(partial(Router.load("router", threads=n).decide, row), REPEATS) for n in (1, 2))
            torch.set_num_threads(1)
            theirs = latency_ms(
                partial(_torch_decision, checkpoint.network().float(), checkpoint.objective, row), REPEATS
            )
            print(f"| {name} | {one:.3f} ms | {two:.3f} ms | {theirs:.3f} ms | {theirs / one:.1f}× |")


if __name__ == "__main__":
    main()
