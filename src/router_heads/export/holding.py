"""The encoders that an exported router holds, and the features that they will really give."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from router_heads.deploy.folder import held_modalities
from router_heads.errors import InputError
from router_heads.export.encoders import portable, quantised
from router_heads.features.branches import KINDS
from router_heads.features.encoders.base import EncoderIdentity, GivenEncoders, encode_all
from router_heads.features.encoders.loading import EncoderLoader
from router_heads.features.encoders.portable import DistilledEncoder, PortableEncoder
from router_heads.features.featuriser import FeatureForm
from router_heads.features.rows import whole
from router_heads.pairs.pool import Dataset, Split
from router_heads.pairs.raw_inputs import raw_inputs

log = logging.getLogger(__name__)

UNCHECKED = "The held encoder was checked on built-in inputs only."


@dataclass
class HeldEncoders:
    """Serves the featurisers as a deployment's encoders do."""

    form: FeatureForm
    encoders: dict[str, PortableEncoder] = field(default_factory=dict)
    exact: dict[str, PortableEncoder] = field(default_factory=dict)  # the same before int8
    taught_on: dict[str, np.ndarray] = field(default_factory=dict)  # of the distilled ones
    failed: list[str] = field(default_factory=list)  # modalities
    warnings: list[str] = field(default_factory=list)

    @property
    def is_int8(self) -> bool:
        return any(encoder.form.precision == "int8" for encoder in self.encoders.values())

    def identity(self, modality: str) -> EncoderIdentity:
        return self.form.encoders[modality]

    def encode(self, modality: str, items: Sequence[Any]) -> np.ndarray:
        return encode_all(self.encoders[modality], modality, items)

    def fill(self, texts: Sequence[str]) -> np.ndarray:
        return self.encoders["text"].fill(texts)

    def features(self, split: Split, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Of some rows, from their raw inputs."""
        made = {}
        for kind in KINDS:
            branch = kind.branches()[0]
            featuriser = kind.restore(self.form, self) if branch in self.encoders else None
            if featuriser:
                made[branch] = whole(featuriser.transform({branch: raw_inputs(split, branch, rows)})[branch])
        return made


def _held(pair: Dataset, branches: Collection[str], given: GivenEncoders, *, int8: bool) -> HeldEncoders:
    """One that cannot be exported is left out, with a warning."""
    choices = given.by_modality(pair.about.encoders)
    held = HeldEncoders(pair.about.form)
    loader = EncoderLoader()
    for modality, identity in pair.about.encoders.items():
        if modality not in branches or identity.kind in ("hashing", "arrays"):
            continue
        choice = choices.get(modality)
        encoder = None if choice is None else loader.recorded(identity, modality, choice)
        try:
            if identity.kind == "function":
                raise InputError("it is your own function")
            log.info("Exporting the %s encoder; --no-encoder leaves it out.", modality)
            encoder = encoder or loader.recorded(identity, modality)
            found = portable(encoder, modality)
        except InputError as error:
            held.failed.append(modality)
            held.warnings.append(
                f"The router does not hold its {modality} encoder ({str(error).rstrip('.')}). For raw inputs, a "
                "deployment needs the one that made the training features, and what that runs on."
            )
            continue
        if isinstance(encoder, DistilledEncoder):
            held.taught_on[modality] = encoder.taught_on()
        held.exact[modality] = found
        held.encoders[modality] = (quantised(found) if int8 else None) or found
    if int8 and not held.is_int8:
        reason = " ".join(held.warnings) or "This router has none, or one that is already small."
        raise InputError(f"--int8 needs an exported transformer encoder. {reason}")
    return held


def encoders_for(
    out: Path, pair: Dataset, branches: Collection[str], given: GivenEncoders | None, *, int8: bool = False
) -> HeldEncoders:
    """Those of a router that will be written to `out`, where it must not lose one that is there. None holds none."""
    if given is None:
        return HeldEncoders(FeatureForm())
    held = _held(pair, branches, given, int8=int8)
    lost = [name for name in held_modalities(out) if name in held.failed]
    if lost:
        raise InputError(
            f"{out} holds a {lost[0]} encoder, and the new router would not. {' '.join(held.warnings)} Choose "
            "another folder, or pass --no-encoder."
        )
    return held
