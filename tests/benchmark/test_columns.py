import pytest

from afrisenti_tasks.benchmark.columns import ColumnOptions, LabelParser, parse_column_options
from afrisenti_tasks.errors import AfriSentiError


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


def test_label_map_ignores_number_format_and_letter_case():
    parser = LabelParser(ColumnOptions(label_map={"1": "positive", "NEG": "negative"}))
    labels = [parser.parse_label(value, "") for value in (1, 1.0, " +1", "neg", "Neutral")]
    assert labels == ["positive"] * 3 + ["negative", "neutral"]


def test_many_unknown_labels_raise_an_error_early():
    parser = LabelParser(ColumnOptions())
    with pytest.raises(AfriSentiError, match=r"line 0: unknown label '0', .*'19' and more"):
        for number in range(21):
            parser.parse_label(number, f"line {number}")
