"""Could any router beat the best single model?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from router_heads.errors import InputError, unknown
from router_heads.evaluation.ceiling_report import ceiling_report
from router_heads.importing.matrix import Matrix, read_json_matrix, read_router
from router_heads.storage.documents import plain, python_value


def _read(sources: Sequence[Any], models: Sequence[str], drop: bool) -> Matrix:
    path = Path(sources[0]) if len(sources) == 1 and isinstance(sources[0], str | Path) else None
    if not (path and path.is_file() and (matrix := read_json_matrix(path))):
        from router_heads.importing.matrix_tables import pair_matrix, table_matrix
        from router_heads.pairs.catalog import find_pair

        is_pair = path and ((path / "manifest.json").exists() or not (path.exists() or path.suffix[1:].isalpha()))
        return pair_matrix(find_pair(sources[0])) if is_pair else table_matrix(sources, models, drop=drop)
    for name in set(models) - set(matrix.models):
        raise unknown("model", name, matrix.models)
    columns = [matrix.models.index(name) for name in models or matrix.models]
    return replace(matrix, models=list(models or matrix.models), outcomes=matrix.outcomes[:, columns])


def ceiling(
    outcomes: Any,
    router: str | Path | None = None,
    *,
    deterministic: bool = False,
    models: Sequence[str] = (),
    costs: Mapping[str, float] | None = None,
    drop_bad_rows: bool = False,
    seed: int = 0,
) -> dict[str, Any]:
    """The oracle ceiling of a matrix file, a pair, or one or more tables or DataFrames."""
    matrix = _read(outcomes if isinstance(outcomes, list | tuple) else [outcomes], models, drop_bad_rows)
    for name, cost in (costs or {}).items():
        if name not in matrix.models:
            raise unknown("model", name, matrix.models)
        if not (math.isfinite(cost) and cost >= 0):
            raise InputError(f"The cost of {name!r} must be a finite number, 0 or more; got {cost}.")
        matrix.costs[name] = cost
    if matrix.costs and (unpriced := [name for name in matrix.models if name not in matrix.costs]):
        matrix.notes.append(f"Costs are not used, since there is none for {', '.join(unpriced)}.")
    answers = None if router is None else read_router(Path(router), matrix.ids)
    return dict(plain(ceiling_report(matrix, answers, deterministic=deterministic, seed=python_value(seed) % 2**63)))
