"""Sets studies and their variants side by side."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from router_heads.storage.documents import json_object
from router_heads.studies.comparison import compare_studies
from router_heads.training.runs.study import Study


def compare(
    studies: str | Sequence[str] = "default", *, output_dir: str | Path = "outputs", pairs: Collection[str] = ()
) -> dict[str, Any]:
    """Set the variants of one study or more side by side.

    Args:
        studies: The name of a study, or several names.
        output_dir: The folder that holds the studies.
        pairs: The pairs or pools to compare on; by default all.

    Returns:
        `differing`, the config keys whose values differ; `rows`, one for each study, pair, objective and variant, the
        best validation mean of each pair first; and `notes`. A pair's rows have `validation_score25`, and a pool's
        `validation_aiq`. Test figures are those of a study's last report, or None.
    """
    names = [studies] if isinstance(studies, str) else studies
    return json_object(compare_studies([Study(name, output_dir) for name in names], pairs))
