import csv
import json
import os
import signal

import openpyxl
import pytest
from mock_api import create_chat_body, serve_responses
from stubs import SAMPLE, invoke_cli, read_json_lines, run_evaluation

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.custom import load_unlabelled_file
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.experiments.predict import label_file

MODEL = ["--model", "recording-stub", "--model_args", "model=a"]
TOPICS = {"mechi ya mpira": "Sport", "chanjo hospitalini": "health"}
ROWS = [
    {"id": "007", "text": 'Negative, ọ̀rọ̀\n"quoted"', "note": "a"},
    {"id": "007", "text": "", "note": "b"},
    {"id": "", "text": "positive ሰላም", "note": "c"},
    {"id": "9", "text": "unclear", "note": ""},
    {"id": "10", "text": "positive ሰላም", "note": "e"},
]


@pytest.fixture
def input_path(tmp_path):
    path = tmp_path / "new.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ROWS[0])
        writer.writeheader()
        writer.writerows(ROWS)
    return path


def predict_rows(input_path, *options, arguments=MODEL):
    output_path = input_path.with_name("labelled.csv")
    output = invoke_cli("predict", input_path, "--output", output_path, *options, "--", *arguments)
    with output_path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file)), output


def test_rows_and_columns_are_kept(backend, input_path):
    rows, output = predict_rows(input_path)
    assert [{name: row[name] for name in ROWS[0]} for row in rows] == ROWS
    assert list(rows[0])[3:] == ["prediction", "p_negative", "p_positive", "p_neutral"]
    assert list(rows.pop(1).values())[3:] == [""] * 4
    for row in rows:
        probabilities = {label: float(row[f"p_{label}"]) for label in AFRISENTI_LABELS}
        assert sum(probabilities.values()) == pytest.approx(1)
        assert row["prediction"] == max(probabilities, key=probabilities.get)
    assert output.startswith("Wrote 5 rows")
    assert output.count("\n") == 1
    assert sorted(path.name for path in input_path.parent.iterdir()) == ["labelled.csv", "new.csv"]


def test_predictions_equal_those_of_the_custom_task(backend, tmp_path):
    options = {"prompt": "definitions", "language": "Wolof", "shots_from": "hau"}
    metadata = json.dumps({f"afrisenti_{name}": value for name, value in options.items()})
    arguments = [*MODEL, "--num_fewshot", "3", "--metadata", metadata]
    invoke_cli("predict", SAMPLE, "-o", tmp_path / "labelled.jsonl", "--", *arguments)

    results = run_evaluation(
        "afrisenti_custom", backend("a"), options | {"file": SAMPLE}, num_fewshot=3
    )
    samples = results["samples"]["afrisenti_custom"]
    expected = {sample["doc"]["tweet"]: sample["weighted_f1"][1] for sample in samples}
    rows = read_json_lines(tmp_path / "labelled.jsonl")
    assert {row["tweet"]: row["prediction"] for row in rows} == expected
    assert len(set(expected.values())) > 1


def test_column_options_apply_to_the_file_of_shots(backend, tmp_path):
    (tmp_path / "new.csv").write_text("body\nhello there\n", encoding="utf-8")
    (tmp_path / "shots.csv").write_text("body,y\nbad,0\nfine,1\nnews,2\n", encoding="utf-8")
    metadata = {
        "afrisenti_text_column": "body",
        "afrisenti_label_column": "y",
        "afrisenti_label_map": dict(enumerate(AFRISENTI_LABELS)),
        "afrisenti_shots_from": str(tmp_path / "shots.csv"),
    }
    arguments = [*MODEL, "--num_fewshot", "3", "--metadata", json.dumps(metadata)]
    [row], _ = predict_rows(tmp_path / "new.csv", arguments=arguments)
    assert row["body"] == "hello there"
    assert row["prediction"] in AFRISENTI_LABELS


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        (["--generate"], []),
        ([], ["--model_args", "model=generation-only"]),
        ([], ["--metadata", "afrisenti_prompt=cot"]),
    ],
)
def test_generation_on_request_or_without_likelihoods(backend, input_path, options, arguments):
    rows, _ = predict_rows(input_path, *options, arguments=MODEL + arguments)
    assert [row["prediction"] for row in rows] == [
        "negative",
        "",
        "positive",
        "unparsed",
        "positive",
    ]
    assert list(rows[0]) == [*ROWS[0], "prediction"]
    assert backend.count_events("load") == 1


def test_chat_endpoint_gets_one_request_per_distinct_text(input_path):
    with serve_responses(create_chat_body("It is **neutral**.")) as server:
        model_arguments = f"model=mock,base_url={server.url}/v1/chat/completions"
        arguments = ["--model", "local-chat-completions", "--model_args", model_arguments]
        rows, _ = predict_rows(input_path, arguments=[*arguments, "--apply_chat_template"])
    assert [row["prediction"] for row in rows] == ["neutral", "", "neutral", "neutral", "neutral"]
    assert len(server.payloads) == 3


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        (["--labels", "Hate,abuse,normal,spam"], []),
        ([], ["--metadata", '{"afrisenti_labels": ["Hate", "abuse", "normal", "spam"]}']),
    ],
)
def test_any_label_set_is_predicted(backend, input_path, options, arguments):
    rows, _ = predict_rows(input_path, *options, arguments=MODEL + arguments)
    assert list(rows[0])[3:] == ["prediction", "p_Hate", "p_abuse", "p_normal", "p_spam"]
    for row in (rows[0], *rows[2:]):
        assert f"p_{row['prediction']}" == max(list(row)[4:], key=lambda name: float(row[name]))


def test_only_the_shots_can_make_the_task_two_class(backend, input_path, tmp_path):
    (tmp_path / "shots.csv").write_text("text,label\nfine,positive\nnews,neutral\n", "utf-8")
    metadata = json.dumps({"afrisenti_shots_from": str(tmp_path / "shots.csv")})
    rows, _ = predict_rows(input_path, arguments=[*MODEL, "-f", "2", "--metadata", metadata])
    assert list(rows[0])[3:] == ["prediction", "p_positive", "p_neutral"]


def test_classifier_provides_the_labels(tmp_path):
    rows = [f"{text} {word},{label}" for word in "abcdefghij" for text, label in TOPICS.items()]
    (tmp_path / "train.csv").write_text("\n".join(["text,label", *rows]), "utf-8")
    (tmp_path / "new.csv").write_text("\n".join(["text", *TOPICS]), "utf-8")
    options = ["--method", "ngram", "--labels", "Sport,health", "--output", tmp_path / "model"]
    invoke_cli("train", "--train-file", tmp_path / "train.csv", *options)
    model = ["--model", "afrisenti-classifier", "--model_args", f"pretrained={tmp_path}/model"]
    rows, _ = predict_rows(tmp_path / "new.csv", arguments=model)
    assert list(rows[0]) == ["text", "prediction", "p_Sport", "p_health"]
    assert [row["prediction"] for row in rows] == list(TOPICS.values())


def test_label_map_does_not_drop_the_texts(backend, input_path):
    metadata = json.dumps({"afrisenti_label_map": {"negative": None}})
    rows, _ = predict_rows(input_path, arguments=[*MODEL, "--metadata", metadata])
    assert [bool(row["p_negative"]) for row in rows] == [True, False, True, True, True]


def test_output_keeps_blank_lines_and_reads_back_unchanged(backend, tmp_path):
    (tmp_path / "new.txt").write_text("@user a, b\n\n'=c\n- d\n", "utf-8")
    rows, _ = predict_rows(tmp_path / "new.txt", "--text-column", "1")
    assert [(row["1"], bool(row["prediction"])) for row in rows] == [
        ("'@user a, b", True),
        ("", False),
        ("''=c", True),
        ("'- d", True),
    ]
    table, _ = load_unlabelled_file(tmp_path / "labelled.csv", "prediction")
    assert table.columns[0] == ["@user a, b", "", "'=c", "- d"]


def test_overwritten_workbook_keeps_its_content(backend, tmp_path):
    path, workbook = tmp_path / "book.xlsx", openpyxl.Workbook()
    for row in (["text", "length"], ["=> Mechi ya U20 leo", "=LEN(A2)"]):
        workbook.active.append(row)
    workbook.active["B2"].number_format = "0.00"
    workbook.create_sheet("notes")["A1"] = "kept"
    workbook.save(path)
    invoke_cli("predict", path, "-o", path, "--force", "--", *MODEL)
    sheet, notes = openpyxl.load_workbook(path).worksheets
    assert (sheet["B2"].value, sheet["B2"].number_format) == ("=LEN(A2)", "0.00")
    assert (sheet["C1"].value, notes["A1"].value) == ("prediction", "kept")
    assert sheet["C2"].value in AFRISENTI_LABELS


def test_oversized_cell_fails_before_loading_the_model(backend, tmp_path):
    (tmp_path / "new.csv").write_text(f"text,note\nhello,{'a' * 40_000}\n", "utf-8")
    with pytest.raises(AfriSentiError, match="at most 32,767 characters"):
        invoke_cli("predict", tmp_path / "new.csv", "-o", tmp_path / "a.xlsx", "--", *MODEL)
    assert backend.count_events("load") == 0
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]


def test_sigterm_leaves_no_copy_of_the_texts(backend, input_path, monkeypatch):
    monkeypatch.setattr(backend, "loglikelihood", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        label_file(input_path, input_path.with_name("labelled.csv"), MODEL)
    assert list(input_path.parent.iterdir()) == [input_path]


def test_overwriting_requires_force(backend, input_path):
    output_path = input_path.with_name("labelled.csv")
    output_path.write_text("kept", encoding="utf-8")
    with pytest.raises(AfriSentiError, match="--force"):
        predict_rows(input_path)
    assert output_path.read_text(encoding="utf-8") == "kept"
    assert len(predict_rows(input_path, "--force")[0]) == len(ROWS)


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("body\nhello\n", [], "--text-column"),
        ("text,prediction\nhello,x\n", [], "prediction"),
        ("id,text\n1,\n", [], "only empty cells"),
        ("text\nhello\n", ["--limit", "1"], "labels every row"),
        ("text\nhello\n", ["--tasks", "afrisenti_hau"], "--tasks"),
        ("text\nhello\n", ["--num_fewshot", "3"], "afrisenti_shots_from"),
        ("text\nhello\n", ["--metadata", "afrisenti_prompt=missing"], "missing"),
    ],
)
def test_invalid_input_fails_before_loading_the_model(
    backend, tmp_path, content, arguments, message
):
    (tmp_path / "new.csv").write_text(content, encoding="utf-8")
    with pytest.raises(AfriSentiError, match=message):
        predict_rows(tmp_path / "new.csv", arguments=MODEL + arguments)
    assert backend.count_events("load") == 0
    assert [path.name for path in tmp_path.iterdir()] == ["new.csv"]
