import gzip
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from router_heads import InputError
from router_heads.data.importing.splitting import read_times
from router_heads.data.importing.tables import columns, text
from router_heads.data.importing.tables.files import read_table
from router_heads.storage.documents import parse_json
from tests.support.logs import all_rows, imported, make_log


def _text(transform=lambda text: text, encoding="utf-8", **options):
    return lambda log, path: path.write_bytes(transform(log.to_csv(index=False, **options)).encode(encoding))


def _workbook(log, path):
    with pd.ExcelWriter(path.open("wb"), engine="openpyxl") as book:
        pd.DataFrame({"Read me": ["The log is on the next sheet"]}).to_excel(book, sheet_name="About", index=False)
        log.to_excel(book, sheet_name="Log", index=False, startrow=2, startcol=1)
        book.sheets["Log"]["A1"] = "Evaluation of two models"


def _zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def _saved_dataset(log, path):
    """As Hugging Face's `DatasetDict.save_to_disk` lays it out."""
    for name, part in (("train", log[:100]), ("test", log[100:])):
        (path / name).mkdir(parents=True)
        table = pa.Table.from_pandas(part, preserve_index=False)
        with pa.ipc.new_stream(path / name / "data-00000-of-00001.arrow", table.schema) as stream:
            stream.write_table(table, max_chunksize=30)
        for file in ("state.json", "dataset_info.json", "../dataset_dict.json"):
            (path / name / file).write_text("{}")


SAVED = {
    "bom": _text(encoding="utf-8-sig"),
    "utf-16 with tabs": _text(encoding="utf-16", sep="\t"),
    "utf-16 without a mark": _text(encoding="utf-16-le"),
    "windows-1252": _text(encoding="cp1252"),
    "crlf": _text(lambda text: text.replace("\n", "\r\n")),
    "decimal commas": _text(sep=";", decimal=","),
    "sep line": _text(lambda text: "sep=|\n" + text, sep="|"),
    "title and blank rows": _text(lambda text: "Results,,,,,\nExported,2026-01-01\n\n" + text + ",,,,,\n\n"),
    "header case": lambda log, path: log.rename(columns=lambda name: f" {name.upper()} ").to_csv(path, index=False),
    "spaces": lambda log, path: log.map(lambda cell: f" {cell}\u00a0").to_csv(path, index=False),
    "words": _text(lambda text: text.replace("True", "yes").replace("False", "FALSE")),
    "floats": _text(lambda text: text.replace("True", "1.0").replace("False", "0")),
    "percent": lambda log, path: log.assign(conf=log.conf.map("{:.0%}".format)).to_csv(path, index=False),
    "decomposed accents": _text(lambda text: text.replace("é", "e\u0301")),
    "ids as floats": lambda log, path: log.assign(id=log.id + ".0").to_csv(path, index=False),
    "a category typed otherwise": _text(
        lambda text: text.replace(",sums,", ",Sums.,", 2).replace(",facts,", ",ｆacts,", 1)
    ),
    "padding after a text": _text(lambda text: text.replace("please", "please\0", 3)),
    "shuffled": lambda log, path: log.sample(frac=1, random_state=0).iloc[:, ::-1].to_csv(path, index=False),
    "xlsx": _workbook,
    "gzip": lambda log, path: log.to_csv(path, index=False, compression="gzip"),
    "zip of Parquet": lambda log, path: _zip(path, {"logs/log.parquet": log.to_parquet(), "notes.txt": "Hello"}),
    "zip of two parts": lambda log, path: _zip(path, {f"{n}.csv": log[n::2].to_csv(index=False) for n in (0, 1)}),
    "feather": lambda log, path: log.to_feather(path),
    "saved dataset": _saved_dataset,
    "json object": lambda log, path: path.write_text(f'{{"version": 1,\n"rows": {log.to_json(orient="records")}}}'),
    "utf-32": _text(encoding="utf-32"),
    "parquet": lambda log, path: log.to_parquet(path),
    "jsonl": lambda log, path: log.to_json(path, orient="records", lines=True),
    "json": lambda log, path: log.to_json(path, orient="records", indent=1),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_pair(form):
    log = make_log()
    path = Path("my log, été.dat")
    SAVED[form](log, path)
    assert imported(path, confidence="conf")["splits"] == imported(log, "clean", confidence="conf")["splits"]
    assert all_rows().loc["007", "confidence"] == log.conf[7]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a,b\n1,2,3\n", "row 2: 3 cells under a header of 2"),
        ('a,b\n1,"open\n2,3\n', "row 2.* quote is left open"),
        ('a,b\n"x\ny",2\n1,two\n', "row 4, column 'b': 'two' is not a finite number"),
        ('a,b\n1,"1,234"\n', "row 2, column 'b'.* decimal or a thousands"),
        ("a;b\n1;1.234\n", "decimal or a thousands"),
        ("a,b,b\n1,2,3\n", "more than one column called 'b'"),
        ("a,b\n", "no rows"),
        ("", "is empty"),
        ('{"b": 1}\n{"b": \n', "row 2: not valid JSON"),
        ('{"b": 1, "b": 2}\n', "appears twice"),
        ('{"b": ' + "[" * 100_000, "nested more than 64"),
        (b"\x80\x04pickle", "pickle"),
        (b"PK\x03\x04cut short", "not a complete xlsx"),
        (b"\x1f\x8bcut short", "not a complete gzip"),
        (b"ARROW1cut short", "not a complete Arrow"),
        ('[{"b": 1}, {"b": 2', "row 2: not valid JSON"),
        ('[{"b": 1} {"b": 2}]', "lacks a comma"),
        ('[{"b": 1}, {"b": 1, "b": 2}]', "row 2.* appears twice"),
        ('[{"b": ' + "[" * 5000 + "]" * 5000 + "}]", "nested more than 64"),
        ('[{"b": NaN}, {"b": oops}]', "not valid JSON"),
        ('[{"b": ' + "9" * 5000 + "}]", "not valid JSON"),
        ('[{"b": -NaN}]', "not valid JSON"),
        ('[{"b": NaN} {"b": 2}]', "not valid JSON"),
        ('[{"b": NaN},]', "not valid JSON"),
        ('[{"b": NaN}] 2', "not valid JSON"),
        ('[{"b": NaN}', "not valid JSON"),
        ('[{"b": 1}] 2', "more after"),
        ('{"a": [{"b": 1}], "c": [{"b": 2}]}', "lists of records under 'a', 'c'"),
        (b"PAR1cut short", "not a complete Parquet"),
        ("a,b\né,1\n".encode() + b"\xe9,2\n", "line 3.* mixes encodings"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_is_ambiguous_or_broken_is_refused_with_its_place(content, words):
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=f"t.csv.*{words}"):
        read_table("t.csv", ["a", "b"]).numbers("b")


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234,5", "0,25", "1,234"], [1234.5, 0.25, 1.234]),
        (["1,234.5", "$0.25", "1,234"], [1234.5, 0.25, 1234]),
        (["−1e-3", "12 %", "1 000"], [-0.001, 0.12, 1000]),
    ],
)
def test_numbers_as_people_write_them(cells, values):
    assert read_table(pd.DataFrame({"x": cells})).numbers("x").tolist() == values


def test_dates_are_ordered_or_refused():
    def order(*cells):
        return read_times(read_table(pd.DataFrame({"when": cells})), "when").argsort().tolist()

    assert order("01/02/2026", "13/01/2026", "2026-01-20") == [1, 2, 0]
    assert order("01/02/2026", "01/13/2026", "5 Jan 2026") == [0, 2, 1]
    assert order("2026-01-01T10:00+05:00", "2026-01-01T08:00Z") == [0, 1]
    for cells, words in (
        (("01/02/2026", "03/04/2026"), "whether the day or the month comes first"),
        (("2026-01-01", "soon"), "not a date"),
    ):
        with pytest.raises(InputError, match=words):
            order(*cells)


def test_a_workbook_that_expands_hugely_is_refused_unread():
    with zipfile.ZipFile("big.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * (40 << 20))
    with pytest.raises(InputError, match="would expand to"):
        read_table("big.xlsx")


@pytest.mark.parametrize("seed", range(40))
def test_any_cells_survive_any_dialect(seed):
    rng = np.random.default_rng(seed)
    alphabet = [*"ab1,;\t|\"'\n é€{[#=", "None", "007"]
    cells = [["x" + "".join(rng.choice(alphabet, rng.integers(6))) + "y" for _ in range(3)] for _ in range(8)]
    options = {"sep": rng.choice(list(",;\t|")), "encoding": rng.choice(["utf-8", "utf-16", "cp1252"])}
    pd.DataFrame(cells, columns=["id", "b", "c"]).to_csv("t.csv", index=False, **options)
    table = read_table("t.csv")
    assert np.column_stack([table.texts(name) for name in ("id", "b", "c")]).tolist() == cells


@pytest.mark.parametrize("form", ["crlf", "utf-16 with tabs", "xlsx", "parquet", "jsonl", "json", "gzip", "feather"])
def test_a_damaged_file_is_read_or_refused_and_never_crashes(form):
    path = Path("log")
    SAVED[form](make_log(12), path)
    whole = path.read_bytes()
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(60):
        damaged = bytearray(whole[: rng.integers(1, len(whole))] if rng.random() < 0.3 else whole)
        for at in rng.integers(len(damaged), size=3):
            damaged[at] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            assert set(read_table(path).strict_outcomes("small")) <= {0, 1}
        except InputError:
            refused += 1
    assert refused


def test_brackets_inside_strings_are_no_nesting():
    assert parse_json('["' + '[{\\"' * 100 + '"]', "x") == ['[{"' * 100]


def test_a_gzip_file_that_expands_hugely_is_refused():
    Path("big.csv.gz").write_bytes(gzip.compress(b"a,b\n" + b"1,2\n" * (10 << 20), 6))
    with pytest.raises(InputError, match="would expand past"):
        read_table("big.csv.gz")


@pytest.mark.parametrize("prompts", [["Add 1; then 2", "a;b"], ["x | y", "cat | dog"], ["Hi, you", 'Say "a", then b']])
def test_a_file_of_one_column_is_not_cut_at_what_its_prompts_hold(prompts):
    Path("t.csv").write_text("\n".join(["Prompt", *prompts]))
    assert read_table("t.csv", ["prompt"]).texts("prompt").tolist() == prompts


@pytest.mark.parametrize(
    ("encoding", "names"), [("cp949", ["역사", "수학"]), ("cp1250", ["dějiny", "počty"]), ("cp932", ["歴史", "数学"])]
)
def test_a_guessed_encoding_is_said_and_a_named_one_settles_it(encoding, names):
    log = make_log().assign(category=np.resize(names, 120), prompt=lambda log: "Question " + log.id)
    log.to_csv("log.csv", index=False, encoding=encoding)
    assert "If that is wrong, pass --encoding" in imported("log.csv")["notes"][0]
    assert not imported("log.csv", encoding=encoding)["notes"]
    assert set(all_rows()["category"]) == set(names)
    for wrong, words in (("utf-8", "is not in the encoding utf-8"), ("klingon", "Unknown encoding")):
        with pytest.raises(InputError, match=words):
            imported("log.csv", encoding=wrong)


@pytest.mark.parametrize("header", [["prompt", "tiny", "grand"], ["Frage", "tiny", "grand"]])
@pytest.mark.parametrize("separator", ",;\t|")
def test_the_separator_is_found_with_few_known_names_or_none(header, separator):
    body = pd.DataFrame([["a, b; c | d", 1, 0]] * 9, columns=header).to_csv(index=False, sep=separator)
    Path("t.csv").write_text(f"Results\n{body}   \n")
    assert read_table("t.csv", ["prompt"]).columns == header


@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv"])
def test_a_dotted_path_leads_into_lists_and_objects(form):
    frame = pd.DataFrame({"reply": [{"choices": [{"text": "a"}, {"text": f"b{n}"}]} for n in range(3)]})
    writers = {
        "jsonl": lambda: frame.to_json("t", orient="records", lines=True),
        "parquet": lambda: frame.to_parquet("t"),
    }
    writers.get(form, lambda: frame.assign(n=1).to_csv("t", index=False))()
    table = read_table("t")
    assert table.texts("reply.choices.-1.text").tolist() == ["b0", "b1", "b2"]
    assert table.find("reply.choices.2.text", "reply.other") is None


@pytest.mark.parametrize("seed", range(10))
def test_where_blocks_and_batches_end_changes_nothing(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(text, "_BLOCK", int(rng.integers(8, 40)))
    monkeypatch.setattr(columns, "_BATCH_BYTES", int(rng.integers(100, 900)))
    monkeypatch.setattr(columns, "_LEAST_COLUMN_BYTES", 0)
    cells = ["x" + "".join(rng.choice([*'a,]}"\\\n é'], rng.integers(60))) + "y" for _ in range(30)]
    rows = [{"id": n, "b": cell} | ({"late": n} if n > 20 else {}) for n, cell in enumerate(cells)]
    rows[seed]["logprob"] = float("-inf") if seed % 2 else 0.0
    Path("array").write_text(json.dumps(rows, indent=int(rng.integers(2)) or None))
    Path("lines").write_text("\r\n".join(map(json.dumps, rows)))
    Path("csv").write_text(pd.DataFrame(rows).to_csv(index=False), newline="\r\n", encoding="utf-8")
    for name in ("array", "lines", "csv"):
        table = read_table(name, ["id", "b"])
        assert table.sample("b", np.array([29, 3])).texts("b").tolist() == [cells[29], cells[3]]
        assert (table.texts("b").tolist(), np.nansum(table.numbers("late", blank=True))) == (cells, sum(range(21, 30)))


def test_a_parquet_column_that_is_not_used_is_never_read(monkeypatch):
    make_log().assign(trace="x" * 5000).to_parquet("log")
    read = pq.ParquetFile.read
    used = []
    monkeypatch.setattr(
        pq.ParquetFile, "read", lambda file, names, **more: used.extend(names) or read(file, names, **more)
    )
    imported("log")
    assert "prompt" in used
    assert "trace" not in used


def test_running_out_of_memory_is_a_message(cli, monkeypatch):
    make_log().to_parquet("log")
    monkeypatch.setattr(pq.ParquetFile, "read", lambda *names, **more: pa.allocate_buffer(1 << 60))
    cli("import", "log", "--name", "p").refused("ran out of memory")


@pytest.mark.parametrize("separator", ",;\t")
def test_a_ragged_line_does_not_hide_the_separator(separator):
    Path("t.csv").write_text(("a,b,c\n" + "1,0,1\n" * 9 + "1,0\n1,0,1,\nEnd of the table\n").replace(",", separator))
    assert read_table("t.csv").columns == ["a", "b", "c"]


def test_decimal_commas_under_unknown_names_are_no_separators():
    Path("t.csv").write_text("a;b;c\n" + "0,5;0,25;0,75\n" * 9)
    assert read_table("t.csv").numbers("b").tolist() == [0.25] * 9


@pytest.mark.parametrize("prompt", ["What is ½ × ¾?", "3×4÷2", "µm", "ÉÉ x²"])
def test_signs_in_windows_1252_are_not_taken_for_another_script(prompt):
    Path("t.csv").write_text(f"id,prompt\n1,{prompt}\n", encoding="cp1252")
    assert read_table("t.csv").texts("prompt").tolist() == [prompt]


@pytest.mark.parametrize("separator", ";\t|")
def test_a_comma_in_the_title_does_not_make_separators_of_decimal_commas(separator):
    Path("t.csv").write_text(("Results, May\n\na;b\n" + "0,5;1\n" * 9).replace(";", separator))
    assert read_table("t.csv").numbers("a").tolist() == [0.5] * 9


def test_the_first_accent_may_stand_far_into_a_file():
    Path("t.csv").write_text("id,prompt\n" + "1,plain\n" * 200_000 + "2,café\n", encoding="cp1252")
    assert read_table("t.csv", ["id", "prompt"]).texts("prompt")[-1] == "café"


@pytest.mark.parametrize("form", ["array", "lines"])
@pytest.mark.parametrize(
    "cells",
    [
        [1, 1.0, True, "1", None],
        [-0.5, float("-inf"), float("nan")],
        [float("nan"), "NaN, -Infinity", "9NaN9", "C:\\udata\\\ud83d", "\b", 2**70],
        [float("inf"), "9" * 5000],
        [7, 2**64 - 1],
        ["whole 😀", "cut \ud83d…"],
        ["whole", "\ude00 cut"],
        [[0.5, 1.0], None, []],
        [[0.5, 1], [2, 3]],
        [[{"a": 1}], [{"b": None}]],
    ],
    ids=lambda cells: ascii(cells)[:30],
)
def test_json_cells_come_back_as_python_wrote_them(form, cells):
    rows = [{"b": cell} for cell in cells]
    Path("t").write_text(json.dumps(rows) if form == "array" else "\n".join(map(json.dumps, rows)))
    assert repr(read_table("t").raw_cells("b").tolist()) == repr(cells)


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ('y;tiny;grand\n0,92;"two\nlines";0,38\n0,95;"two\nlines";0,92\n', ["y", "tiny", "grand"]),
        ('a, b\ty\n"say ""a"", b"\ta, b; c | d\nplain text\ta, b; c | d\n', ["a, b", "y"]),
        ('x\ty\n1\t["a","b","c"]\n2\t["d","e"]\n3\t["f"]\n', ["x", "y"]),
    ],
)
def test_quotes_tell_the_separator_only_where_they_enclose_whole_cells(content, columns):
    Path("t.csv").write_text(content)
    assert read_table(Path("t.csv")).columns == columns
