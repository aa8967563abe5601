import csv
import random
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import f1_score
from stubs import LEADERBOARD

from afrisenti_tasks.benchmark.columns import ColumnOptions
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.results.readers.predictions import read_predictions, read_submission_archive

CASES_DIRECTORY = Path(__file__).parents[2] / "cases"
LABEL_CODES = {"negative": 0, "neutral": 1, "positive": 2}
LABEL_MAP = {str(code): label for label, code in LABEL_CODES.items()}


def create_frame(track="tso", split="test"):
    """Return the official documents with a seeded `prediction` column."""
    frame = pd.DataFrame(load_split(track, split))
    return frame.assign(prediction=random.Random(0).choices(AFRISENTI_LABELS, k=len(frame)))


def shuffle_rows(frame):
    return frame.sample(frac=1, random_state=0)


@pytest.fixture
def frame():
    return create_frame()


@pytest.fixture
def read_frame(tmp_path):
    def read_saved_frame(frame, track="tso", *, index=False, **options):
        frame.to_csv(tmp_path / "output.csv", index=index)
        _, result = read_predictions(tmp_path / "output.csv", track, ColumnOptions(**options))
        return result.predictions

    return read_saved_frame


@pytest.mark.parametrize("name", LEADERBOARD)
def test_real_submissions_get_their_leaderboard_scores(shared_directory, name):
    track, expected = LEADERBOARD[name]
    _, result = read_predictions(shared_directory / f"submissions/{name}.tsv", track)
    gold_labels = [document["label"] for document in result.documents]
    assert round(100 * f1_score(gold_labels, result.predictions, average="weighted"), 2) == expected


@pytest.mark.parametrize(
    "format_lines",
    [
        lambda rows: [label for _, label in rows],
        lambda rows: ["0", *(label for _, label in rows)],
        lambda rows: ["Predictions", "", "id\tLABEL", *("\t".join(row).upper() for row in rows)],
        lambda rows: ["tweet_id\tlabel", *map("\t".join, rows[::-1])],
        lambda rows: [",label,", *[f"{i}.0,{row[1]}," for i, row in enumerate(rows)][::-1]],
        lambda rows: ["ID\tprediction\tlabel", *("\t".join([*row, "neutral"]) for row in rows)],
        lambda rows: ["index,label", *[f"{i},{row[1]}" for i, row in enumerate(rows, 1)][::-1]],
        lambda rows: ["idx,label", *[f"{i:.18e},{row[1]}" for i, row in enumerate(rows)][::-1]],
        lambda rows: ["id,labels", *(f"{i},{row[1]}" for i, row in enumerate(rows, 1))],
        lambda rows: [f'{{"doc_id": "{row[0]}", "label": "{row[1]}"}}' for row in rows[::-1]],
    ],
)
def test_accepted_layouts(frame, tmp_path, format_lines):
    lines = format_lines(frame[["id", "prediction"]].to_numpy().tolist())
    (tmp_path / "output.txt").write_text("\n".join(lines), "utf-8")
    _, result = read_predictions(tmp_path / "output.txt", "tso")
    assert result.predictions == list(frame["prediction"])


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_shuffled_binary_file_is_joined_on_its_index(frame, tmp_path, suffix):
    shuffled, path = shuffle_rows(frame[["label", "prediction"]]), tmp_path / f"pred_ts.{suffix}"
    (shuffled.to_parquet if suffix == "parquet" else shuffled.to_excel)(path)
    track, result = read_predictions(path, None)
    assert (track, result.predictions, result.has_ids) == ("tso", list(frame["prediction"]), False)


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize(
    "transform_tweet", [str, str.upper, "'{}".format, "@user {}!!".format], ids=range(4)
)
def test_shuffled_file_with_a_reset_index_is_joined_on_tweets(
    frame, read_frame, index, transform_tweet
):
    shuffled = shuffle_rows(frame[["tweet", "label", "prediction"]]).reset_index(drop=True)
    shuffled["tweet"] = shuffled["tweet"].map(transform_tweet)
    assert read_frame(shuffled, index=index) == list(frame["prediction"])


def test_two_swapped_rows_are_joined_on_tweets(frame, read_frame):
    swapped = frame[["tweet", "prediction"]].iloc[[59, *range(1, 59), 0]]
    assert swapped["prediction"].iloc[0] != swapped["prediction"].iloc[-1]
    assert read_frame(swapped) == list(frame["prediction"])


def test_text_column_option_requires_official_tweets(frame, read_frame):
    shuffled = shuffle_rows(
        frame.assign(body=frame["tweet"], note="x")[["body", "note", "prediction"]]
    )
    assert read_frame(shuffled, text_column="body") == list(frame["prediction"])
    with pytest.raises(AfriSentiError, match="expected official tso tweets in column 'note'"):
        read_frame(shuffled, text_column="note")
    with pytest.raises(AfriSentiError, match="expected a text column such as 'tweet'"):
        read_frame(shuffled, text_column="tweet")


def test_original_index_takes_precedence_over_a_reset_index(frame, read_frame):
    shuffled = shuffle_rows(frame[["label", "prediction"]]).reset_index(names="Unnamed: 0")
    assert read_frame(shuffled, index=True) == list(frame["prediction"])


@pytest.mark.parametrize("name", ["label", "annotation", "code", "row"])
@pytest.mark.parametrize("index", [False, True])
def test_column_that_contradicts_the_order_raises_an_error(frame, read_frame, name, index):
    frame = frame.assign(
        annotation=frame["label"], code=frame["label"].map(LABEL_CODES), row=range(len(frame))
    )[[name, "prediction"]]
    assert read_frame(frame, index=index) == list(frame["prediction"])
    with pytest.raises(AfriSentiError, match=f"column '{name}' shows that the rows are not in"):
        read_frame(shuffle_rows(frame).reset_index(drop=True), index=index)


def test_gold_column_with_a_correction_still_checks_the_order(frame, read_frame):
    frame.loc[0, "label"] = "neutral"
    assert read_frame(frame[["label", "prediction"]]) == list(frame["prediction"])
    with pytest.raises(AfriSentiError, match="column 'label' shows"):
        read_frame(shuffle_rows(frame[["label", "prediction"]]))


def test_language_column_checks_the_multilingual_order(read_frame):
    frame = create_frame("multilingual")[["language", "prediction"]]
    assert read_frame(frame, "multilingual") == list(frame["prediction"])
    with pytest.raises(AfriSentiError, match="column 'language' shows"):
        read_frame(frame.sort_values("language"), "multilingual")


@pytest.mark.parametrize("name", ["tweet", "label"])
def test_column_that_contradicts_the_ids_raises_an_error(frame, read_frame, name):
    shuffled = shuffle_rows(frame[[name, "prediction"]]).assign(ID=list(frame["id"]))
    with pytest.raises(AfriSentiError, match=f"column '{name}' contradicts the IDs in column 'id'"):
        read_frame(shuffled)


def test_tweets_that_do_not_identify_the_rows_raise_an_error(frame, read_frame):
    frame.loc[0, "tweet"] = frame.loc[1, "tweet"]
    with pytest.raises(AfriSentiError, match="column 'tweet' shows"):
        read_frame(shuffle_rows(frame[["tweet", "prediction"]]))


def test_duplicate_tweets_are_joined_only_where_the_score_is_determined(official_data, read_frame):
    frame = create_frame("orm")  # some Oromo test tweets occur twice, with different labels
    with pytest.raises(AfriSentiError, match="column 'tweet' shows"):
        read_frame(shuffle_rows(frame[["tweet", "prediction"]]), "orm")
    predictions = read_frame(shuffle_rows(frame[["tweet", "label", "prediction"]]), "orm")
    assert pd.crosstab(frame["label"], pd.Series(predictions)).to_numpy().tolist() == (
        pd.crosstab(frame["label"], frame["prediction"]).to_numpy().tolist()
    )
    frame["prediction"] = [AFRISENTI_LABELS[len(tweet) % 3] for tweet in frame["tweet"]]
    predictions = read_frame(shuffle_rows(frame[["tweet", "prediction"]]), "orm")
    assert predictions == list(frame["prediction"])


@pytest.mark.parametrize(
    ("corrupt_rows", "message"),
    [
        (lambda rows: [*rows, rows[0]], "ID 'ts_test_00001' is repeated"),
        (lambda rows: [*rows, ["am_test_00001", "neutral"]], "ID 'am_test_00001' is not in tso"),
        (lambda rows: [["ts_test_00001", "2"], *rows[1:]], "line 2: unknown label '2'"),
    ],
)
def test_invalid_rows_raise_an_error(frame, read_frame, corrupt_rows, message):
    rows = corrupt_rows(frame[["id", "prediction"]].to_numpy().tolist())
    with pytest.raises(AfriSentiError, match=message):
        read_frame(pd.DataFrame(rows, columns=["ID", "label"]))


def test_label_list_requires_a_language_and_the_official_row_count(tmp_path):
    (tmp_path / "output.txt").write_text("neutral\n" * 59, "utf-8")
    with pytest.raises(AfriSentiError, match="--language"):
        read_predictions(tmp_path / "output.txt", None)
    with pytest.raises(AfriSentiError, match="expected 60 rows as in the tso test set, got 59"):
        read_predictions(tmp_path / "output.txt", "tso")


def test_code_list_requires_a_label_map(frame, tmp_path):
    path = tmp_path / "output.txt"
    frame["prediction"].map(LABEL_CODES).to_csv(path, index=False, header=False)
    with pytest.raises(AfriSentiError, match="--label-map"):
        read_predictions(path, "tso")
    _, result = read_predictions(path, "tso", ColumnOptions(label_map=LABEL_MAP))
    assert result.predictions == list(frame["prediction"])


def test_coded_case_file(official_data):
    path = CASES_DIRECTORY / "pred_coded.csv"
    with pytest.raises(AfriSentiError, match=r"unknown label '0'.*--label-map"):
        read_predictions(path, "tso")
    _, result = read_predictions(path, "tso", ColumnOptions(label_map=LABEL_MAP))
    rows = csv.DictReader(path.read_text("utf-8").splitlines())
    assert result.predictions == [LABEL_MAP[row["pred"]] for row in rows]


@pytest.mark.parametrize("columns", [["id", "label", "y_hat"], ["label", "y_hat"]])
def test_gold_labels_are_not_scored_instead_of_predictions(frame, read_frame, columns):
    frame = frame.rename(columns={"prediction": "y_hat"})
    with pytest.raises(AfriSentiError, match="pass --label-column 'y_hat'"):
        read_frame(shuffle_rows(frame[columns]))
    assert read_frame(frame[columns], label_column="y_hat") == list(frame["y_hat"])


def test_coded_predictions_are_not_replaced_by_gold_labels(frame, read_frame):
    with pytest.raises(AfriSentiError, match="--label-map"):
        read_frame(frame.assign(prediction=1, sentiment=frame["label"]))


def test_shared_task_tigrinya_dev_ids_are_accepted(official_data):
    path = CASES_DIRECTORY / "pred_tig_dev_ids.tsv"
    track, result = read_predictions(path, None)
    assert (track, result.split, result.is_partial) == ("tir", "dev", False)
    assert result.predictions == list(pd.read_csv(path, sep="\t")["label"])
    assert (
        round(100 * f1_score(result.gold_labels, result.predictions, average="weighted"), 2)
        == 14.38
    )


def test_tigrinya_dev_ids_skip_two_numbers(official_data, read_frame):
    frame = create_frame("tir", "dev")
    frame["id"] = list(pd.read_csv(CASES_DIRECTORY / "pred_tig_dev_ids.tsv", sep="\t")["ID"])
    assert read_frame(shuffle_rows(frame), None) == list(frame["prediction"])
    frame.loc[187, "id"] = "tig_dev_00188"
    with pytest.raises(AfriSentiError, match="'tig_dev_00188' is not in tir"):
        read_frame(frame, None)


def test_label_map_that_contradicts_the_gold_column_raises_an_error(official_data):
    path = CASES_DIRECTORY / "pred_wrong_map.csv"
    with pytest.raises(AfriSentiError, match='"0": "positive", "1": "neutral", "2": "negative"'):
        read_predictions(path, "tso", ColumnOptions(label_map=LABEL_MAP))
    label_map = {"0": "positive", "1": "neutral", "2": "negative"}
    _, result = read_predictions(path, "tso", ColumnOptions(label_map=label_map))
    assert result.predictions == result.gold_labels


@pytest.mark.parametrize("row_count", [60, 25])
def test_label_map_is_checked_against_gold_codes_beside_ids(frame, read_frame, row_count):
    frame = frame.sample(row_count, random_state=0).sort_index()
    coded = frame[["id"]].assign(
        gold=frame["label"].map(LABEL_CODES), prediction=frame["prediction"].map(LABEL_CODES)
    )
    assert read_frame(coded, label_map=LABEL_MAP) == list(frame["prediction"])
    with pytest.raises(AfriSentiError, match=r"column 'gold' .* contradicts --label-map"):
        read_frame(coded, label_map=dict(enumerate(reversed(LABEL_CODES))))


def test_value_mapped_to_null_is_an_unparsed_prediction(frame, read_frame):
    expected = [None, *frame["prediction"][1:]]
    frame.loc[0, "prediction"] = "unparsed"
    assert read_frame(frame, label_map={"unparsed": None}) == expected


def test_subset_case_file_is_partial(official_data):
    track, result = read_predictions(CASES_DIRECTORY / "pred_subset.tsv", None)
    assert (track, result.is_partial, result.full_size) == ("tso", True, 254)
    assert result.documents == load_split("tso")[:6]
    assert result.predictions == result.gold_labels


@pytest.mark.parametrize("names", [["id"], ["tweet"], ["tweet", "label"], ["id", "tweet", "label"]])
@pytest.mark.parametrize("seed", range(5))
def test_subset_with_ids_or_tweets_is_joined(frame, tmp_path, names, seed):
    subset = frame.sample(1 + 14 * seed, random_state=seed)
    subset[[*names, "prediction"]].to_csv(tmp_path / "output.csv")
    _, result = read_predictions(tmp_path / "output.csv", "tso")
    assert (result.is_partial, result.full_size) == (True, 60)
    assert [document["id"] for document in result.documents] == list(subset.sort_index()["id"])
    assert result.predictions == list(subset.sort_index()["prediction"])


def test_subset_with_only_an_index_raises_an_error(frame, read_frame):
    with pytest.raises(AfriSentiError, match=r"expected 60 rows .* got 59"):
        read_frame(frame[["label", "prediction"]].head(59), index=True)


@pytest.mark.parametrize("name", ["tweet", "label"])
def test_subset_with_the_ids_of_other_rows_raises_an_error(frame, read_frame, name):
    subset = (
        frame[[name, "prediction"]].sample(20, random_state=0).assign(id=list(frame["id"][:20]))
    )
    with pytest.raises(AfriSentiError, match=f"column '{name}' contradicts the IDs"):
        read_frame(subset)


def test_file_without_a_header_is_read_by_position(frame, tmp_path):
    shuffle_rows(frame[["id", "prediction"]]).to_csv(tmp_path / "a.csv", header=False, index=False)
    _, result = read_predictions(tmp_path / "a.csv", None, ColumnOptions(label_column="2"))
    assert result.predictions == list(frame["prediction"])


def test_multilingual_dev_ids_are_explained(read_frame):
    with pytest.raises(AfriSentiError, match=r"mul_dev IDs .* 1,114 training tweets"):
        read_frame(pd.DataFrame({"ID": ["mul_dev_00001"], "label": "neutral"}), None)


def write_archive(path, tracks_by_name):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, track in tracks_by_name.items():
            frame = create_frame(track)[["id", "prediction"]]
            archive.writestr(name, frame.to_csv(sep="\t", index=False))
    return path


def test_submission_archive_is_read(tmp_path):
    names = {"pred_am.tsv": "amh", "run/pred_ts.tsv": "tso", "__MACOSX/._pred_am.tsv": "amh"}
    tracks = read_submission_archive(write_archive(tmp_path / "a.zip", names))
    assert {name: track.predictions for name, track in tracks.items()} == {
        name: list(create_frame(name)["prediction"]) for name in ("amh", "tso")
    }


@pytest.mark.parametrize(
    ("tracks_by_name", "message"),
    [
        ({}, "expected files named pred_<code>.tsv .* got an empty archive"),
        ({"a/pred_am.tsv": "amh", "b/pred_am.tsv": "amh"}, "one predictions file for amh"),
        ({"pred_am.tsv": "tso"}, r"a\.zip/pred_am\.tsv: ID .* is not in amh"),
    ],
)
def test_invalid_archive_names_the_cause(tmp_path, tracks_by_name, message):
    with pytest.raises(AfriSentiError, match=message):
        read_submission_archive(write_archive(tmp_path / "a.zip", tracks_by_name))


def test_archive_members_with_other_names_are_identified_by_their_ids(official_data, tmp_path):
    assert list(read_submission_archive(CASES_DIRECTORY / "pred_other_names.zip")) == ["tso"]
    path = write_archive(tmp_path / "a.zip", {"run/answer.tsv": "amh", "other.txt": "tso"})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("README", "A system description.")
    assert {name: track.predictions for name, track in read_submission_archive(path).items()} == {
        name: list(create_frame(name)["prediction"]) for name in ("amh", "tso")
    }


def test_truncated_archive_raises_an_error(tmp_path):
    path = write_archive(tmp_path / "a.zip", {"pred_am.tsv": "amh"})
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(AfriSentiError, match="truncated or corrupt"):
        read_submission_archive(path)
