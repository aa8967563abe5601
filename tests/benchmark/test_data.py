import csv
from collections import Counter

import pandas as pd
import pytest
from generated_data import generate_rows

from afrisenti_tasks.benchmark.data import count_labels, load_split
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS as LABELS
from afrisenti_tasks.benchmark.languages import LANGUAGES, SUBTASK_A
from afrisenti_tasks.errors import AfriSentiError


@pytest.mark.parametrize("code", ["hau", "ha", " HAU "])
def test_load_split_defaults_to_test_and_converts_to_a_dataframe(code):
    frame = pd.DataFrame(load_split(code))
    assert list(frame.columns) == ["id", "language", "tweet", "label"]
    assert set(frame.pop("language")) == {"hau"}
    assert list(frame.itertuples(index=False, name=None)) == generate_rows("hau", "test")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["zul"], "language 'zul'. Expected one of amh"),
        ([None], "language None"),
        (["hau", "validation"], "split must be one of train, dev, test, got 'validation'"),
    ],
)
def test_load_split_validates_its_arguments(arguments, message):
    with pytest.raises(AfriSentiError, match=message):
        load_split(*arguments)


def test_subtask_c_has_no_training_data():
    assert load_split("orm", "train") == load_split("tir", "train") == []


@pytest.mark.parametrize("split", ["dev", "test"])
def test_multilingual_track_pools_the_subtask_a_languages(split):
    documents = load_split("multilingual", split)
    expected = {(code, *row[1:]) for code in SUBTASK_A for row in generate_rows(code, split)}
    assert {tuple(document.values())[1:] for document in documents} == expected
    assert len({document["id"] for document in documents}) == len(expected)


def test_label_counts_match_the_recorded_statistics(shared_directory):
    counts = count_labels()
    lines = (shared_directory / "data_stats.csv").read_text("utf-8").splitlines()
    for row in csv.DictReader(lines):
        expected = Counter({label: int(row[label]) for label in LABELS})
        assert counts.get((row["lang"], row["split"]), Counter()) == expected


@pytest.mark.parametrize("code", [*LANGUAGES, "multilingual"])
def test_documents_match_the_official_scorer(official_data, code):
    if code == "multilingual":
        name = "SubtaskB/test/multilingual_test.tsv"
    elif code == "orm":
        name = "data/orm/test.tsv"
    else:
        name = f"Subtask{LANGUAGES[code].subtask}/test/{LANGUAGES[code].old_code}_test.tsv"
    expected = pd.read_csv(official_data / name, sep="\t")[["ID", "tweet", "label"]]
    actual = pd.DataFrame(load_split(code))[["id", "tweet", "label"]]
    assert actual.to_numpy().tolist() == expected.to_numpy().tolist()
