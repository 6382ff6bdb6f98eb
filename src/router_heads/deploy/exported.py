"""What every loaded router has, be it of a pair or of a pool's plans."""

from dataclasses import replace
from typing import Generic, TypeVar

from router_heads.deploy.document import ExportedDocument
from router_heads.deploy.watching import DriftWatch
from router_heads.protocol.drift import Drift

Document = TypeVar("Document", bound=ExportedDocument)


class ExportedRouter(Generic[Document]):
    def __init__(self, document: Document, expected_share: float) -> None:
        """`expected_share` is that of the inputs which the last of its models should answer."""
        self.document = replace(document, drift=None)
        self._watch = DriftWatch(expected_share, document.reference_rows, document.drift)

    @property
    def guarantee(self) -> str | None:
        """The claim in words, or None if it was exported without one."""
        return self.document.guarantee.statement if self.document.guarantee else None

    def drift(self) -> Drift:
        """Whether this object's decisions have left what it was fitted to give.

        It watches the share of inputs that the large model answers, or a plan's last model.

        Returns:
            `drifted`, the number of `decisions`, their `call_rate`, and its `expected` range.
        """
        return self._watch.status()

    def _with_drift(self) -> Document:
        return replace(self.document, drift=self._watch.state())
