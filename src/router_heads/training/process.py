"""Runs a Trainer inside someone else's process, and leaves that process as it was."""

import logging
import random
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from pytorch_lightning.utilities.exceptions import SIGTERMException
from pytorch_lightning.utilities.seed import isolate_rng

from router_heads.errors import InputError
from router_heads.runs.settings import TrainerSettings
from router_heads.storage.process import environment, log_level


def device_of(settings: TrainerSettings) -> torch.device:
    if settings.accelerator in ("cuda", "gpu") and not torch.cuda.is_available():
        raise InputError(f"trainer.accelerator={settings.accelerator}, but torch finds no CUDA device.")
    return torch.device("cuda:0" if settings.accelerator != "cpu" and torch.cuda.is_available() else "cpu")


@contextmanager
def _signals() -> Iterator[None]:
    """As callers expect them: Lightning exits with 0 on SIGTERM, and ignores every Ctrl-C after the first."""
    main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if main}
    try:
        yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    finally:
        for number, handler in handlers.items():
            if handler is not None:
                signal.signal(number, handler)


@contextmanager
def _torch_settings(threads: int) -> Iterator[None]:
    """A Trainer sets the others for good, from its `deterministic` and `benchmark`."""
    before = torch.get_num_threads()
    benchmark = torch.backends.cudnn.benchmark
    strict = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch.set_num_threads(threads or before)
    try:
        with environment(CUBLAS_WORKSPACE_CONFIG=None):
            yield
    finally:
        torch.set_num_threads(before)
        torch.backends.cudnn.benchmark = benchmark
        if (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ) != strict:
            torch.use_deterministic_algorithms(strict[0], warn_only=strict[1])


@contextmanager
def contained(seed: int, threads: int) -> Iterator[None]:
    """Quiet, and with every global generator seeded."""
    with (
        _signals(),
        _torch_settings(threads),
        log_level(logging.ERROR, "pytorch_lightning", "lightning_fabric"),
        warnings.catch_warnings(),
        isolate_rng(include_cuda=torch.cuda.is_available()),
    ):
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.manual_seed(seed)
        yield
