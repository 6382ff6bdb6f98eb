"""Time and memory of `import`: a pool of ten models at growing sizes, and logs with columns that are not used."""

import argparse
import json
import sys
import tempfile
from base64 import b64encode
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.processes import run_measured

MODELS = 10
UNUSED_MB = 300
UNUSED_ROWS = 30_000
# An encoder that costs next to nothing, so that the figures are of import itself.
ENCODER = "import numpy as np\n\ndef lengths(texts):\n    return np.array([[len(text), 1] for text in texts])\n"
WRITERS: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    "csv": lambda log, path: log.to_csv(path, index=False),
    "jsonl": lambda log, path: log.to_json(path, orient="records", lines=True),
    "json": lambda log, path: log.to_json(path, orient="records"),
    "parquet": lambda log, path: log.to_parquet(path),
    "arrow": lambda log, path: log.to_feather(path),
}


def _inputs(count: int) -> pd.DataFrame:
    prompts = [f"A shed holds {n} jugs, and {n % 97} are taken away. How many of them remain?" for n in range(count)]
    return pd.DataFrame({"id": np.arange(count), "prompt": prompts})


def _long_log(inputs: int) -> pd.DataFrame:
    generator = np.random.default_rng(0)
    about = _inputs(inputs)
    parts = [
        about.assign(
            model=f"model-{model}",
            correct=generator.random(inputs) < 0.5 + model / 25,
            response=generator.integers(1000, size=inputs).astype(str),
            logprob=-generator.random(inputs).round(4),
            cost=(model + 1) * generator.integers(50, 500, inputs) / 1e6,
        )
        for model in range(MODELS)
    ]
    return pd.concat(parts, ignore_index=True)


def _import(write: Callable[[Path], object], *flags: str) -> tuple[float, float, float]:
    """Seconds, the peak of private memory and the file's size, both in MB."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "encoder.py").write_text(ENCODER)
        write(folder / "log")
        command = ["-m", "router_heads", "import", "log", "--name", "p", "--encoder", "encoder:lengths", *flags]
        return *run_measured(command, folder), (folder / "log").stat().st_size / 2**20


def _show(**figures: float | str) -> None:
    print(
        json.dumps({name: round(value, 2) if isinstance(value, float) else value for name, value in figures.items()}),
        flush=True,
    )


def pools(rows: list[int], forms: list[str]) -> None:
    for form in forms:
        first = None
        for count in rows:
            seconds, memory, size = _import(partial(WRITERS[form], _long_log(count // MODELS)), "--pool")
            first = first or seconds / count
            _show(
                form=form,
                rows=count,
                file_mb=size,
                seconds=seconds,
                private_mb=memory,
                time_per_row_to_first=seconds / count / first,
            )


def unused_columns(forms: list[str]) -> None:
    """The models' columns have no usual name, so import has to look at every column. The text hardly compresses."""
    generator = np.random.default_rng(0)
    log = _inputs(UNUSED_ROWS).assign(
        tiny=generator.random(UNUSED_ROWS) < 0.5, grand=generator.random(UNUSED_ROWS) < 0.7
    )
    size = UNUSED_MB * 2**20 // UNUSED_ROWS // 3
    traces = {
        f"trace_{n}": [b64encode(generator.bytes(size * 3 // 4)).decode() for _ in range(UNUSED_ROWS)] for n in range(3)
    }
    for form in forms:
        _, without, _ = _import(partial(WRITERS[form], log))
        seconds, memory, _ = _import(partial(WRITERS[form], log.assign(**traces)))
        _show(form=form, seconds=seconds, private_mb=memory, added_to_unused=(memory - without) / UNUSED_MB)
    repeated = pa.DictionaryArray.from_arrays(np.zeros(UNUSED_ROWS, np.int32), ["x" * 100_000])
    table = pa.Table.from_pandas(log).append_column("trace", repeated)
    _, without, _ = _import(log.to_parquet)
    seconds, memory, size_mb = _import(lambda path: pq.write_table(table, path, store_schema=False))
    _show(form="parquet, one text in every row", file_mb=size_mb, seconds=seconds, added_mb=memory - without)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[100_000, 1_000_000], help="of inputs times models")
    parser.add_argument("--forms", nargs="+", default=list(WRITERS), choices=WRITERS)
    parser.add_argument("--skip-unused", action="store_true")
    args = parser.parse_args()
    pools(args.rows, args.forms)
    if not args.skip_unused:
        unused_columns(args.forms)


if __name__ == "__main__":
    main()
