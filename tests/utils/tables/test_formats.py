import csv
import zipfile
from dataclasses import replace
from datetime import datetime

import hypothesis
import openpyxl
import pandas as pd
import pytest
from hypothesis import strategies as st

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils import files
from afrisenti_tasks.utils.output import write_files
from afrisenti_tasks.utils.tables import Table, TableLayout, formats, read_table, write_table

LAYOUT = TableLayout([["text"]])
FORMULAS = ['=HYPERLINK("a")', "@user habari", "-1+2", "+255 7", " =1"]
TEXTS = [*FORMULAS, "-1", "#N/A", 'ደህና, "a"\tb\nc', "bell\x07\x1b", "007"]


def create_table(**columns):
    return Table("input", list(columns), list(columns.values()))


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)


def replace_in_workbook(path, old_text, new_text):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(old_text in content for content in members.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old_text, new_text))


@pytest.mark.parametrize("suffix", [".jsonl", ".xlsx", ".PARQUET"])
def test_typed_formats_keep_every_value(tmp_path, suffix):
    table = create_table(text=[*TEXTS, "a\r\nb"], score=[None, -0.25, *range(len(TEXTS) - 1)])
    write_files({tmp_path / "new" / f"a{suffix}": table}, force=False)
    (path,) = (tmp_path / "new").iterdir()
    result = read_table(path, LAYOUT)
    assert (result.column_names, result.columns) == (table.column_names, table.columns)


@pytest.mark.parametrize(("suffix", "delimiter"), [(".csv", ","), (".tsv", "\t")])
def test_delimited_output_escapes_only_formulas(tmp_path, suffix, delimiter):
    table = create_table(text=TEXTS).append_columns({"=score": [-0.5] * len(TEXTS)})
    write_table(table, tmp_path / f"a{suffix}")
    with (tmp_path / f"a{suffix}").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file, delimiter=delimiter)
    assert header == ["\ufefftext", "'=score"]
    assert rows == [[f"'{text}" if text in FORMULAS else text, "-0.5"] for text in TEXTS]


def test_xlsx_output_has_text_cells_and_exact_ids(tmp_path):
    timestamp, tweet_id = datetime(2024, 2, 1, 9, 30), 1234567890123456789
    write_table(create_table(text=[*TEXTS, tweet_id, timestamp]), tmp_path / "a.xlsx")
    *cells, timestamp_cell = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"]
    assert {cell.data_type for cell in cells} == {"s"}
    assert (cells[-1].value, timestamp_cell.value) == (str(tweet_id), timestamp)


def test_parquet_output_accepts_repeated_names_and_mixed_types(tmp_path):
    write_table(
        Table("input", ["a", "a", "a.1"], [[1, "x"], [1, 2], [3, 4]]), tmp_path / "a.parquet"
    )
    columns = pd.read_parquet(tmp_path / "a.parquet").to_dict("list")
    assert columns == {"a": ["1", "x"], "a.2": [1, 2], "a.1": [3, 4]}


@pytest.mark.parametrize(
    ("name", "message"), [("a.xlsx", "at most 32,767 characters"), ("a.txt", r"one of \.csv")]
)
def test_failed_write_leaves_the_existing_file(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"previous")
    with pytest.raises(AfriSentiError, match=message):
        write_files({tmp_path / name: create_table(text=["a" * 40_000])}, force=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]


def test_appending_an_existing_column_raises_an_error():
    with pytest.raises(AfriSentiError, match="input already has a column named 'prediction'"):
        create_table(Prediction=["a"]).append_columns({"prediction": ["b"]})


def test_workbook_sheet_is_selected_by_its_header(tmp_path):
    save_workbook(tmp_path / "a.xlsx", notes=[["About"]], data=[["Title"], ["text"], ["a", "x"]])
    table = read_table(tmp_path / "a.xlsx", LAYOUT)
    assert (table.column_names, table.columns) == (["text", ""], [["a"], ["x"]])
    save_workbook(tmp_path / "a.xlsx", train=[["text"], ["a"]], test=[["text"], ["b"]])
    with pytest.raises(AfriSentiError, match=r"expected one sheet .* got 'train', 'test'"):
        read_table(tmp_path / "a.xlsx", LAYOUT)


def test_workbook_formula_gives_its_stored_result(tmp_path):
    path = tmp_path / "a.xlsx"
    save_workbook(path, data=[["text", "code"], ["a", 1], ["=) asante", "=B2-1"]])
    replace_in_workbook(path, b"</f><v></v>", b"</f><v>0</v>")
    assert read_table(path, LAYOUT).columns == [["a", "=) asante"], [1, 0]]


def test_workbook_formula_with_an_empty_result_occupies_its_column(tmp_path):
    path = tmp_path / "a.xlsx"
    save_workbook(path, data=[["text"], ["a", '=IF(A2="b","x","")']])
    replace_in_workbook(path, b'<c r="B2">', b'<c r="B2" t="str">')
    assert read_table(path, LAYOUT).columns == [["a"], [""]]


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_truncated_file_raises_an_error(tmp_path, name):
    write_table(create_table(text=["a"]), tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
    with pytest.raises(AfriSentiError, match=name):
        read_table(tmp_path / name, LAYOUT)


def test_unsupported_containers_name_the_cause(tmp_path):
    pd.DataFrame({"text": ["a"]}).to_csv(tmp_path / "a.zip")
    (tmp_path / "a.xls").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")
    save_workbook(tmp_path / "a.xlsx", data=[["text"], ["a"]])
    replace_in_workbook(tmp_path / "a.xlsx", b"</sheetData>", b"")
    for name, message in [
        ("a.zip", "zip archive but not an .xlsx"),
        ("a.xls", "Save it as plain .xlsx"),
        ("a.xlsx", "Cannot read .* as an .xlsx workbook"),
    ]:
        with pytest.raises(AfriSentiError, match=message):
            read_table(tmp_path / name, LAYOUT)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_size_limit_applies_to_the_content_of_a_container(tmp_path, monkeypatch, name):
    write_table(create_table(text=["a" * 1000] * 200), tmp_path / name)
    assert (tmp_path / name).stat().st_size < 100_000
    monkeypatch.setattr(files.validate_size, "__defaults__", (100_000,))
    with pytest.raises(AfriSentiError, match="over the limit of 100,000 bytes"):
        read_table(tmp_path / name, LAYOUT)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "xlsx", "parquet"])
def test_row_limit(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    if suffix == "json":
        pd.DataFrame({"text": [*"abc"]}).to_json(path, orient="records")
    else:
        write_table(create_table(text=[*"abc"]), path)
    assert read_table(path, replace(LAYOUT, max_row_count=3)).row_count == 3
    with pytest.raises(AfriSentiError, match="over the limit of 2 rows"):
        read_table(path, replace(LAYOUT, max_row_count=2))


@pytest.mark.parametrize("content", [b'text\n"a\nb\nc\n', b"{\n{\n{\n"])
def test_row_limit_is_checked_before_parsing(tmp_path, monkeypatch, content):
    (tmp_path / "malformed").write_bytes(content)
    monkeypatch.setattr(formats, "MAX_ROW_COUNT", 2)
    with pytest.raises(AfriSentiError, match="over the limit of 2 rows"):
        read_table(tmp_path / "malformed", LAYOUT)


@hypothesis.given(
    st.lists(st.text("'=@- 1a\"\n", min_size=1), min_size=1), st.sampled_from([".csv", ".tsv"])
)
def test_delimited_predictions_read_back_with_the_original_text(tmp_path_factory, texts, suffix):
    path = tmp_path_factory.getbasetemp() / f"a{suffix}"
    table = create_table(text=texts, prediction=["a"] * len(texts))
    write_table(table, path)
    assert read_table(path, LAYOUT).columns == table.columns


@pytest.mark.parametrize(
    "content",
    ["\ufefftext,n\n'@a,1\n", "text,prediction\n'@a,1\n", "\ufefftext,prediction\n'@a,@b\n"],
)
def test_apostrophes_in_other_files_are_text(tmp_path, content):
    (tmp_path / "a.csv").write_text(content, "utf-8")
    assert read_table(tmp_path / "a.csv", LAYOUT).columns[0] == ["'@a"]


def test_parquet_keeps_its_column_types_and_index(tmp_path):
    frame = pd.DataFrame({"text": ["a", None], "small": 1, "ratio": 0.1, "kind": "x"}, index=[7, 9])
    frame = frame.astype({"small": "Int8", "ratio": "float32", "kind": "category"})
    frame["time"] = pd.Timestamp("2024-02-01 09:30:00.000000001", tz="Africa/Lagos")
    frame.to_parquet(tmp_path / "a.parquet")
    table = read_table(tmp_path / "a.parquet", LAYOUT).append_columns({"score": [0.5, 1.5]})
    write_table(table, tmp_path / "b.parquet")
    result = pd.read_parquet(tmp_path / "b.parquet")
    pd.testing.assert_frame_equal(result, frame.assign(score=[0.5, 1.5]))


def test_columns_are_added_to_the_workbook_as_it_is(tmp_path):
    source_path, path = tmp_path / "a.xlsx", tmp_path / "b.xlsx"
    workbook = openpyxl.Workbook()
    workbook.active.append(["About", "=1+1"])
    sheet = workbook.create_sheet("data")
    for row in (["Title"], [], ["text", "share"], ["a", 0.5], [], ["b", "=B4*2"]):
        sheet.append(row)
    for reference in ("B4", "C4", "H4"):
        sheet[reference].number_format = "0%"
    workbook.save(source_path)
    replace_in_workbook(source_path, b"B4*2</f><v></v>", b"B4*2</f><v>1</v>")
    columns = {"prediction": ["=x", None, "<y>"], "score": [0.25, None, 1e-9]}
    write_table(read_table(source_path, LAYOUT).append_columns(columns), path)

    with zipfile.ZipFile(source_path) as source, zipfile.ZipFile(path) as result:
        changed_names = [
            name for name in source.namelist() if source.read(name) != result.read(name)
        ]
    assert changed_names == ["xl/worksheets/sheet2.xml"]
    sheet = openpyxl.load_workbook(path)["data"]
    assert [sheet[reference].value for reference in ("A1", "B6")] == ["Title", "=B4*2"]
    assert sheet["B4"].number_format == sheet["H4"].number_format == "0%"
    assert sheet["C4"].data_type == "s"
    assert pd.read_excel(path, "data", header=2).dropna().to_dict("list") == {
        "text": ["a", "b"],
        "share": [0.5, 1],
        "prediction": ["=x", "<y>"],
        "score": [0.25, 1e-9],
    }
