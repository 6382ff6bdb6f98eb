"""A user's own function as an encoder."""

import importlib
import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from router_heads.errors import InputError
from router_heads.features.encoders.base import Encoder
from router_heads.features.encoders.identity import EncoderIdentity
from router_heads.features.encoders.probes import probes
from router_heads.storage.digests import digest
from router_heads.storage.process import importing_from_working_directory

PROBE_VALUES = 64


def import_function(path: str, what: str = "encoder") -> Callable[..., Any]:
    module, _, name = path.partition(":")
    try:
        with importing_from_working_directory():
            function: Callable[..., Any] = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, SyntaxError, ValueError, TypeError) as error:
        raise InputError(f"The {what} {path!r} cannot be imported: {error}.") from None
    return function


class CustomEncoder(Encoder):
    """We cannot see a function's weights, so its identity is its source and what it makes of two fixed inputs."""

    def __init__(self, function: Callable[..., Any], modality: str) -> None:
        self.function = function
        named = function if hasattr(function, "__qualname__") else type(function)
        self.name = f"{named.__module__}:{named.__qualname__}"
        source = ""
        with suppress(OSError, TypeError):
            source = inspect.getsource(named)
        probe = self(probes(modality))
        step = math.ceil(probe.shape[1] / PROBE_VALUES)
        fingerprint = digest([self.name, source, digest(probe.tobytes())])
        self.identity = EncoderIdentity("function", self.name, fingerprint, probe=probe[:, ::step].ravel().tolist())

    def __call__(self, items: Sequence[Any]) -> np.ndarray:
        try:
            result = self.function(list(items))
            features = np.asarray(result.detach().cpu() if hasattr(result, "detach") else result, dtype=np.float32)
        except Exception as error:
            raise InputError(f"The encoder {self.name} failed: {type(error).__name__}: {error}") from error
        if features.ndim != 2 or len(features) != len(items) or not features.size:
            raise InputError(f"The encoder {self.name} gave shape {features.shape} for {len(items)} inputs.")
        return features

    def matches(self, recorded: EncoderIdentity) -> bool:
        """By behaviour and within round-off, since another machine gives other last digits."""
        ours = np.array(self.identity.probe)
        theirs = np.array(recorded.probe or [], dtype=float)
        return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-3, atol=1e-4 * np.abs(ours).max())
