"""Reads the models' outcomes as a matrix, and tells whether any router could beat the best single model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from router_heads.data.importing.matrix import Matrix, read_json_matrix, read_router
from router_heads.errors import InputError, unknown
from router_heads.storage.documents import python_value
from router_heads.studies.ceiling import CeilingReport, ceiling_report


def _is_stored(path: Path) -> bool:
    """Tell whether `path` names a stored pair or pool, as opposed to a file or folder of tables.

    A name that does not exist on disk, and has no file extension, is taken for a pair's or a pool's.
    """
    from router_heads.data.catalog import stored_folder

    if path.exists():
        return (path / "manifest.json").exists()
    return not path.suffix[1:].isalpha() or stored_folder(path) is not None


def _read_tables_or_stored(
    sources: Sequence[Any], path: Path | None, models: Sequence[str], drop_bad_rows: bool, encoding: str | None
) -> Matrix:
    """Return the outcomes of a stored pair or pool, or of tables. `path` is the source if that is a single path."""
    from router_heads.data.catalog import find_stored
    from router_heads.data.importing.matrix_tables import pair_matrix, pool_matrix, table_matrix
    from router_heads.data.pool import Pool

    if not (path and _is_stored(path)):
        return table_matrix(sources, models, drop=drop_bad_rows, encoding=encoding)
    stored = find_stored(sources[0])
    return pool_matrix(stored, models) if isinstance(stored, Pool) else pair_matrix(stored)


def _read_outcomes(sources: Sequence[Any], models: Sequence[str], drop_bad_rows: bool, encoding: str | None) -> Matrix:
    """Return the outcomes of `models` from a JSON matrix, from tables, or from a stored pair or pool."""
    path = Path(sources[0]) if len(sources) == 1 and isinstance(sources[0], str | Path) else None
    matrix = read_json_matrix(path) if path and path.is_file() else None
    if matrix is None:
        return _read_tables_or_stored(sources, path, models, drop_bad_rows, encoding)
    unknown_models = set(models) - set(matrix.models)
    if unknown_models:
        raise unknown("model", min(unknown_models), matrix.models)
    columns = [matrix.models.index(name) for name in models or matrix.models]
    return replace(matrix, models=list(models or matrix.models), outcomes=matrix.outcomes[:, columns])


def read_matrix(
    outcomes: Any, models: Sequence[str], costs: Mapping[str, float], *, drop_bad_rows: bool, encoding: str | None
) -> Matrix:
    """Read the models' outcomes, and add the user's `costs`, which replace any that were read with them."""
    matrix = _read_outcomes(
        outcomes if isinstance(outcomes, list | tuple) else [outcomes], models, drop_bad_rows, encoding
    )
    for name, cost in costs.items():
        if name not in matrix.models:
            raise unknown("model", name, matrix.models)
        if not (math.isfinite(cost) and cost >= 0):
            raise InputError(f"The cost of {name!r} must be a finite number, 0 or more; got {cost}.")
        matrix.costs[name] = cost
    unpriced = [name for name in matrix.models if name not in matrix.costs]
    if matrix.costs and unpriced:
        matrix.notes.append(f"Costs are not used, since there is none for {', '.join(unpriced)}.")
    return matrix


def ceiling_of(matrix: Matrix, router: str | Path | None, *, deterministic: bool, seed: int) -> CeilingReport:
    """Return the ceiling report for a matrix. `router` is a JSON file of a router's outcomes, to compare with it."""
    router_outcomes = None if router is None else read_router(Path(router), matrix.ids)
    return ceiling_report(matrix, router_outcomes, deterministic=deterministic, seed=python_value(seed) % 2**63)


def ceiling(
    outcomes: Any,
    router: str | Path | None = None,
    *,
    deterministic: bool = False,
    models: Sequence[str] = (),
    costs: Mapping[str, float] | None = None,
    drop_bad_rows: bool = False,
    seed: int = 0,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Tell whether any router could beat the best single model.

    Args:
        outcomes: A matrix file, a pair, a pool, or one or more tables or DataFrames.
        router: A router's outcome for each query, or a JSON file of those, to be set beside the ceiling.
        deterministic: Whether a model always gives the same answer, so that one sample of each is enough.
        models: The models to compare, in this order; by default all.
        costs: The cost of one input, by model.
        drop_bad_rows: Whether to leave out a table's incomplete queries.
        seed: The seed of the resampling.
        encoding: The encoding of a text file; by default it is detected.

    Returns:
        The `verdict`, each estimate with its interval, and `pairs`; docs/reference/ceiling.md has the keys.
    """
    matrix = read_matrix(outcomes, models, costs or {}, drop_bad_rows=drop_bad_rows, encoding=encoding)
    return ceiling_of(matrix, router, deterministic=deterministic, seed=seed).to_json()
