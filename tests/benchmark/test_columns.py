import pytest

from afrisenti_tasks.benchmark.columns import ColumnOptions, LabelParser, parse_column_options
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.tables import Table


@pytest.mark.parametrize("label_map", ['{"-1": "Negative"}', {-1: "negative"}])
def test_label_map_is_a_json_string_or_a_mapping(label_map):
    options = parse_column_options("body", 0, label_map)
    assert {options} == {ColumnOptions("body", "0", {"-1": "negative"})}


@pytest.mark.parametrize(
    ("label_map", "message"),
    [
        ("-1=negative", "must be a JSON object .* got '-1=negative'"),
        ('["negative"]', "must be a JSON object"),
        ({"negative": 0}, "one of negative, positive, neutral or to null, got '0'"),
        ({"1": "positive", "1.0": "neutral"}, "one label .* got '1', '1.0'"),
    ],
)
def test_invalid_label_map_raises_an_error(label_map, message):
    with pytest.raises(AfriSentiError, match=message):
        parse_column_options(label_map=label_map)


def parse_labels(values, **options):
    table = Table("input", ["label"], [list(values)], range(len(values)), "line")
    return LabelParser(parse_column_options(**options)).parse_column(table, 0, range(len(values)))


def test_label_map_ignores_number_format_and_letter_case():
    label_map = {"1": "positive", "NEG": "negative"}
    labels = parse_labels([1, 1.0, " +1", "neg", "Neutral"], label_map=label_map)
    assert labels == ["positive"] * 3 + ["negative", "neutral"]


def test_error_lists_at_most_20_unknown_labels():
    with pytest.raises(AfriSentiError, match=r"line 0: unknown label '0', .*'19' and more"):
        parse_labels(range(21))


@pytest.mark.parametrize("labels", ["Hate, NORMAL", ["Hate", "NORMAL"], '["Hate", "NORMAL"]'])
def test_labels_keep_their_listed_spelling(labels):
    assert parse_column_options(labels=labels).labels == ("Hate", "NORMAL")
    parsed = parse_labels(["hate", "Normal", 1], labels=labels, label_map={1: "HATE"})
    assert parsed == ["Hate", "NORMAL", "Hate"]


@pytest.mark.parametrize("labels", ["hate", "a,A", "a,,b", "1,1.0", 3, list(range(101))])
def test_invalid_label_set_raises_an_error(labels):
    with pytest.raises(AfriSentiError, match="labels must list 2 to 100"):
        parse_column_options(labels=labels)


def test_label_set_replaces_the_sentiment_labels():
    with pytest.raises(AfriSentiError, match=r"unknown label 'neutral'\. Expected one of a, b"):
        parse_labels(["neutral"], labels="a,b")
    with pytest.raises(AfriSentiError, match="one of a, b or to null, got 'neutral'"):
        parse_column_options(label_map={0: "neutral"}, labels="a,b")
