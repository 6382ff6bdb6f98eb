"""Checks that the code behind a stored run has not changed. Only a user's classes are imported for that."""

from router_heads.errors import InputError
from router_heads.training.runs.components import StoredClass, import_class, source_digest
from router_heads.training.runs.run import RunSettings, StoredObjective


def _require_source(what: str, stored: StoredClass | StoredObjective, root: type) -> None:
    """Refuse a user's class whose source, or that of its bases under `root`, differs from the stored digest."""
    if source_digest(import_class(what, stored.target), root) != stored.source:
        raise InputError(
            f"The file that defines {stored.target} has changed since these runs were fitted. Train them again."
        )


def require_current(settings: RunSettings) -> None:
    """Refuse a run whose objective or head is a user's class that has changed. Evaluation needs no other class."""
    if settings.objective.source:
        from router_heads.training.module import Objective

        _require_source("objective", settings.objective, Objective)
    if settings.head_class and settings.head_class.source:
        _require_source("head", settings.head_class, object)
