import csv
import io
import json
import pickle
import re
import tracemalloc
from pathlib import Path

import hypothesis
import pandas as pd
import pytest
from hypothesis import strategies as st

from afrisenti_tasks.benchmark.columns import ColumnOptions
from afrisenti_tasks.benchmark.custom import load_custom_file, load_unlabelled_file, resolve_labels
from afrisenti_tasks.errors import AfriSentiError

CASES_DIRECTORY = Path(__file__).parents[1] / "cases"
SIGNED_CODES = {"-1": "negative", "0": "neutral", "1": "positive"}
TWEETS = ['sawa, "ደህና" 😀', "NA", "=) asante", " @user  line 1\nline 2 ", "007", '"Ndiyo" alisema']
FRAME = pd.DataFrame({"tweet": TWEETS, "label": ["positive", "neutral", "negative"] * 2})


def write_file(directory, content):
    path = directory / "tweets.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def load_pairs(path, **options):
    documents = load_custom_file(path, ColumnOptions(**options))
    return [(document["tweet"], document["label"]) for document in documents]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        (
            "custom_code_and_name.csv",
            {},
            [
                ("lovely morning", "positive"),
                ("the shop opens at nine", "neutral"),
                ("awful queue", "negative"),
            ],
        ),
        (
            "custom_labels_heading.csv",
            {},
            [("chakula kilikuwa kitamu", "positive"), ("basi limechelewa tena", "negative")],
        ),
        (
            "custom_review_heading.tsv",
            {"text_column": "ha_review"},
            [("Fim din ya yi kyau", "positive"), ("Ban ji dadin labarin ba", "negative")],
        ),
        (
            "custom_semicolon_headings.csv",
            {"text_column": "clean_TWEETS"},
            [("usuku oluhle namhlanje", "positive"), ("ibhasi ifike kade", "negative")],
        ),
        (
            "custom_signed_codes.csv",
            {"label_map": SIGNED_CODES},
            [
                ("huduma nzuri", "positive"),
                ("mkutano ni kesho", "neutral"),
                ("umeme umekatika tena", "negative"),
            ],
        ),
        (
            "custom_bare_cr.tsv",
            {},
            [
                ("A fine film\r I would watch it again.", "positive"),
                ("Too long\r I left before the end.", "negative"),
            ],
        ),
        (
            "custom_no_header.txt",
            {"text_column": "2", "label_column": "1", "label_map": SIGNED_CODES},
            [
                ("the bus came on time today", "positive"),
                ("the queue took all morning", "negative"),
                ("lovely weather for the match", "positive"),
            ],
        ),
        (
            "multiline_legit.csv",
            {},
            [("My test came back:\nnegative, thank God", "positive"), ("b", "neutral")],
        ),
        (
            "quote_start.tsv",
            {},
            [
                ('"Hakuna matata" alisema rais', "positive"),
                ('"Good" is not the word, "awful" is', "negative"),
                ("ok", "neutral"),
            ],
        ),
    ],
)
def test_case_file_is_read(name, options, expected):
    assert load_pairs(CASES_DIRECTORY / name, **options) == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("custom_review_heading.tsv", "'ha_review', 'sentiment'.*afrisenti_text_column"),
        ("custom_semicolon_headings.csv", "'Clean_tweets', 'Labels'.*--text-column"),
        ("custom_signed_codes.csv", "line 2: unknown label '1', '0', '-1'.*afrisenti_label_map"),
        ("custom_mixed_label.csv", "line 3: unknown label 'mixed'.*--labels.*null"),
        ("custom_no_header.txt", "no header, give the position of each column"),
        ("nested.jsonl", "line 1: expected text, got the dict"),
    ],
)
def test_case_file_without_options_names_the_cause(name, message):
    with pytest.raises(AfriSentiError, match=message):
        load_custom_file(CASES_DIRECTORY / name)


WRITERS = {
    "a.csv": lambda path: FRAME.to_csv(path),
    "excel.csv": lambda path: FRAME.to_csv(
        path, sep=";", encoding="utf-8-sig", lineterminator="\r\n", index=False
    ),
    "quoted.csv": lambda path: FRAME.to_csv(path, quoting=csv.QUOTE_ALL),
    "a.tsv.gz": lambda path: FRAME.to_csv(path, sep="\t"),
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "a.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True, force_ascii=False),
    "a.json": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "nan.json": lambda path: path.write_text(
        json.dumps(FRAME.assign(note=float("nan")).to_dict("records")), "utf-8-sig"
    ),
    "a.parquet": lambda path: FRAME.to_parquet(path),
    "categorical.parquet": lambda path: FRAME.astype("category").to_parquet(path, index=True),
    "a.xlsx": lambda path: FRAME.to_excel(path, engine="openpyxl"),
    "offset.xlsx": lambda path: FRAME.to_excel(path, startrow=3, startcol=2, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_documents(tmp_path, name):
    WRITERS[name](tmp_path / name)
    documents = load_custom_file(tmp_path / name, language="Zulu")
    assert documents == [
        {"id": f"row_{row_number}", "language": "Zulu", **record}
        for row_number, record in enumerate(FRAME.to_dict("records"), start=1)
    ]
    assert pickle.loads(pickle.dumps(documents)) == json.loads(json.dumps(documents)) == documents


@pytest.mark.parametrize(
    "content",
    [
        "tweet\tlabel\nsawa, ደህና\tpositive\nNA\tneutral\n",
        '\ufeffTweet,LABEL\r\n"sawa, ደህና", Positive \r\n,\r\n\r\nNA,NEUTRAL',
        'tweet, label\n "sawa, ደህና", positive\nNA, neutral\n',
        '"tweet", "label"\n"sawa, ደህና", "positive"\n"NA", "neutral" \n',
        "My tweets;;\n\nlabel;note;text\npositive;x;sawa, ደህና\nneutral;;NA\n",
        'tweet,label\r"sawa, ደህና",positive\rNA,neutral\r',
        'tweet,label\r\r\n"sawa, ደህና",positive\r\r\nNA,neutral\r\r\n',
        "sep=|\ntweet|text|label|label_text||\nsawa, ደህና|x|positive|y||\nNA|x|neutral|y||\n",
        "Tweets\tlabel\tsentiment\nsawa, ደህና\t2.0\tpositive\nNA\t1.0\tneutral\n",
        '{"tweet": "sawa, ደህና", "label": "positive"}\n\n{"Label": "Neutral", "Tweet": "NA"}\n',
    ],
)
def test_layout_does_not_change_the_documents(tmp_path, content):
    assert load_custom_file(write_file(tmp_path, content)) == [
        {"id": "row_1", "language": "custom", "tweet": "sawa, ደህና", "label": "positive"},
        {"id": "row_2", "language": "custom", "tweet": "NA", "label": "neutral"},
    ]


def test_options_override_common_names_and_decode_numbers(tmp_path):
    frame = pd.DataFrame({"text": "x", "body": ["a", "b"], "label": "neutral", "y": [1.0, -1.0]})
    frame.to_parquet(tmp_path / "a.parquet")
    options = {"text_column": "Body", "label_column": "y", "label_map": SIGNED_CODES}
    assert load_pairs(tmp_path / "a.parquet", **options) == [("a", "positive"), ("b", "negative")]


@pytest.mark.parametrize(
    ("content", "expected_tweets"),
    [
        ('tweet\tlabel\n"a\tpositive\nb"\tneutral\n', ['"a', 'b"']),
        ('label\ttweet\npositive\t"a\nneutral\tb\n', ['"a', "b"]),
        ('tweet,label\n"a" b,positive\n"c",neutral\n', ['"a" b', '"c"']),
    ],
)
def test_unquoted_file_keeps_quotation_marks(tmp_path, content, expected_tweets):
    assert [tweet for tweet, _ in load_pairs(write_file(tmp_path, content))] == expected_tweets


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows"),
        ("tweet,label\n,\n", "has no rows"),
        ("tweet,label\na,positive\nb,happy\nc,2\n", "line 3: unknown label 'happy', '2'"),
        ("tweet,label\na\n", "line 2: the label is empty"),
        ("tweet,label,sentiment\na,,neutral\n", "line 2: the label is empty"),
        ("tweet,label\n ,neutral\n", "expected a row with a text .* 1 with an empty text"),
        ("label,tweet\nneutral,one, two\n", "line 2: expected 2 cells as in the header, got 3"),
        ('tweet,label\n"a,positive\nb",neutral\n', "line 2: a quoted cell spans lines"),
        ('tweet,label\n"a, b",neutral\n"c" d,neutral\n', "line 3: unbalanced quotation mark"),
        ('tweet\tlabel\n"a ""b"""\tneutral\n"c" d\tneutral\n', "line 3: unbalanced quotation"),
        ("tweet,label,Label\na,neutral,positive\n", "one label column, got 'label', 'Label'"),
        ("review,sentence,label\na,b,neutral\n", "'review', 'sentence'. Choose with --text-column"),
        ("Title\nbody,y\na,neutral\n", "got the columns 'body', 'y'"),
        ("id,tweet,label\n1,a,neutral\n1,b,neutral\n", "duplicates '1'"),
        ('{"tweet": "a", "label": "neutral"}\n{"tweet": "b', "line 2: expected one JSON object"),
        ('{"tweet": "\\ud83d", "label": "neutral"}', "line 1: .* surrogate pair"),
        ('[{"tweet": "a", "label": "neutral"}, 3]', "row 2: .* got int"),
        ('{"tweet": ["a"], "label": "neutral"}', "line 1: expected text, got the list"),
        ('{"tweet": NaN, "label": "neutral"}', "got 1 with an empty text"),
        (
            '{"tweet": "a", "label": "neutral"}\n{"text": "b", "label": "neutral"}',
            "line 2: .* another",
        ),
        ('tweet,label\n"a, positive\nb", neutral\n', "line 2: a quoted cell spans lines"),
        ('{"tweet": "a"}', "expected a label column .* got the columns 'tweet'"),
        ("tweet,label\né,neutral".encode("utf-16"), "not UTF-8"),
        pytest.param(f"tweet,label\n{'a' * 20_001},neutral", "limit of 20,000", id="long"),
    ],
)
def test_invalid_file_names_the_cause(tmp_path, content, message):
    with pytest.raises(AfriSentiError, match=message):
        load_custom_file(write_file(tmp_path, content))


@hypothesis.given(
    st.lists(
        st.text(st.sampled_from('a "\t,;\r\n\\') | st.characters(codec="utf-8"))
        .map(lambda text: re.sub("\r+\n", "\n", text))
        .filter(str.strip),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from("\t,;"),
)
def test_any_text_is_unchanged(tmp_path_factory, tweets, delimiter):
    table = io.StringIO()
    rows = [("tweet", "label"), *((tweet, "neutral") for tweet in tweets)]
    csv.writer(table, delimiter=delimiter).writerows(rows)
    lines = [
        json.dumps({"tweet": tweet, "label": "neutral"}, ensure_ascii=False) for tweet in tweets
    ]
    for content in (table.getvalue(), "\n".join(lines), f"[{','.join(lines)}]"):
        path = write_file(tmp_path_factory.getbasetemp(), content)
        assert [tweet for tweet, _ in load_pairs(path)] == tweets


@hypothesis.given(st.lists(st.from_regex(r'"?[a,][a ,"]{0,5}', fullmatch=True)))
def test_any_text_is_unchanged_in_an_unquoted_tsv(tmp_path_factory, tweets):
    tweets = ['"a" b', *(tweet for tweet in tweets if '""' not in tweet)]
    content = "tweet\tlabel\n" + "".join(f"{tweet}\tneutral\n" for tweet in tweets)
    path = write_file(tmp_path_factory.getbasetemp(), content)
    assert [tweet for tweet, _ in load_pairs(path)] == tweets


def test_official_files_are_read_as_the_official_scorer_reads_them(official_data):
    paths = [path for path in official_data.glob("data/*/*.tsv") if path.stat().st_size > 100]
    assert len(paths) == 40
    for path in paths:
        expected = pd.read_csv(path, sep="\t", keep_default_na=False)
        assert load_pairs(path) == list(zip(expected["tweet"], expected["label"], strict=True))


def test_peak_memory_is_under_five_times_the_file_size(tmp_path):
    lines = (f"{number} {'habari za leo ' * 7}\tneutral\n" for number in range(5000))
    path = write_file(tmp_path, "tweet\tlabel\n😀\tpositive\n" + "".join(lines))
    tracemalloc.start()
    try:
        document_count = len(load_custom_file(path))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert document_count == 5001
    assert peak_bytes < 5 * path.stat().st_size


@pytest.mark.parametrize(
    ("content", "text_column", "column_names", "expected_texts"),
    [
        ("text\na, b\n\"c; d\"\n\"\"\ne\n\n", None, ["text"], ["a, b", "c; d", "", "e"]),
        ("text\na\n\n \nb\n", None, ["text"], ["a", "", "", "b"]),
        ('text\n"a\nb"\n"c, d"\n', None, ["text"], ["a\nb", "c, d"]),
        ("text\n" + '"a\nb"\n' * 3, None, ["text"], ["a\nb"] * 3),
        ('n,text\n1,"a\nb, c"\n', None, ["n", "text"], ["a\nb, c"]),
        ('n,text\n1,"a\n1,000"\n2,"b\nc"', None, ["n", "text"], ["a\n1,000", "b\nc"]),
        ("a, b\n\nc, 1,000\nd\n", "1", ["1"], ["a, b", "", "c, 1,000", "d"]),
        ("1;a, b, c\n2;d, e\n", "2", ["1", "2"], ["a, b, c", "d, e"]),
        ('1, "a, b"\n2, c\n', "2", ["1", "2"], ["a, b", "c"]),
        ('1,"a, b"\n \n2, c\n', "2", ["1", "2"], ["a, b", "c"]),
        ("1,a\n2, b\n", "2", ["1", "2"], ["a", " b"]),
        ("a,1\nb,2\n", "1", ["1", "2"], ["a", "b"]),
        ("0,1\na,b\n", "1", ["0", "1"], ["b"]),
        ("Tweets\nn,text,n\n1,a,2\n,,\n3, ,4\n,,\n", None, ["n", "text", "n"], ["a", "", ""]),
        ('n\tbody\n1\t"a\n2\tb"\n', "body", ["n", "body"], ['"a', 'b"']),
        ('n\ttext\n1\t"a\tb\nc"\n', None, ["n", "text"], ["a\tb\nc"]),
        ('{"text": "a"}\n{"n": 1}\n{"n": 2, "text": 7}', None, ["text", "n"], ["a", "", "7"]),
    ],
)  # fmt: skip
def test_unlabelled_file_keeps_rows_and_columns(
    tmp_path, content, text_column, column_names, expected_texts
):
    table, texts = load_unlabelled_file(write_file(tmp_path, content), text_column)
    assert (table.column_names, texts) == (column_names, expected_texts)
    assert table.row_count == len(texts)


def test_unlabelled_row_with_a_common_name_is_not_the_header(tmp_path):
    with pytest.raises(AfriSentiError, match="got the columns 'body', 'type'"):
        load_unlabelled_file(write_file(tmp_path, "body,type\na,tweet\nb,retweet\n"))


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("header", "message"),
    [
        (
            ["id", "text", "isimo", None, "note"],
            "'id', 'text', 'isimo', '', 'note'.*--label-column",
        ),
        ([None, "text", "isimo"], "'', 'text', 'isimo'.*--label-column"),
        (["id", "body", "isimo", "note"], "'id', 'body', 'isimo', 'note'.*--text-column"),
    ],
)
def test_error_lists_the_header_below_a_title(tmp_path, suffix, header, message):
    rows = [["Zulu posts"], [], header, *([index, "Ugesi kubi", "negative"] for index in range(3))]
    path = tmp_path / f"title.{suffix}"
    frame = pd.DataFrame([dict(enumerate(row)) for row in rows])
    (frame.to_csv if suffix == "csv" else frame.to_excel)(path, header=False, index=False)
    with pytest.raises(AfriSentiError, match=f"got the columns {message}"):
        load_custom_file(path)


@pytest.mark.parametrize(
    ("name", "label_map", "counts"),
    [
        ("custom_empty_text.csv", None, "1 with an empty text and 0 whose label maps to null"),
        ("custom_mixed_label.csv", {"mixed": None}, "0 with an empty text and 1 whose label"),
    ],
)
def test_skipped_rows_are_counted_in_the_log(caplog, name, label_map, counts):
    documents = load_custom_file(CASES_DIRECTORY / name, ColumnOptions(label_map=label_map))
    assert [(document["id"], document["label"]) for document in documents] == [
        ("row_1", "positive"),
        ("row_3", "negative"),
        ("row_4", "neutral"),
    ]
    assert counts in caplog.text


@pytest.mark.parametrize(
    ("labels", "used_labels", "expected"),
    [
        (None, ["positive", "negative"], ("negative", "positive")),
        (None, ["positive"], ("negative", "positive", "neutral")),
        (None, ["neutral", "positive", "negative"], ("negative", "positive", "neutral")),
        (("c", "b", "a"), ["a", "b"], ("c", "b", "a")),
    ],
)
def test_label_set_has_two_classes_only_by_default(caplog, labels, used_labels, expected):
    documents = [{"label": label} for label in used_labels]
    assert resolve_labels(ColumnOptions(labels=labels), documents) == expected
    assert ("--labels" in caplog.text) == (len(expected) == 2)


@pytest.mark.parametrize(
    "content",
    [
        'text\n"a\nb\nc\nd"\ne\n',
        'id,text\n1,"a\n2,b\n3,c\n4,d"\n5,e\n',
        'text;id\n"a;1\nb;2\nc;3\nd";4\n"e; f";5\n',
    ],
)
def test_stray_quotation_marks_do_not_merge_unlabelled_rows(tmp_path, content):
    with pytest.raises(AfriSentiError, match="line 2: a quoted cell spans lines"):
        load_unlabelled_file(write_file(tmp_path, content))


@pytest.mark.parametrize("content", ["1;a\n0;b;c\n", "1;a;b\n0;c\n"])
def test_rows_of_a_file_without_a_header_must_be_equally_long(tmp_path, content):
    with pytest.raises(AfriSentiError, match=r"line 2: expected . cells as in the first row"):
        load_unlabelled_file(write_file(tmp_path, content), "2")


def test_workbook_without_a_header_is_read_by_position(tmp_path):
    FRAME.to_excel(tmp_path / "a.xlsx", header=False, index=False)
    pairs = load_pairs(tmp_path / "a.xlsx", text_column="1", label_column="2")
    assert pairs == list(FRAME.itertuples(index=False, name=None))


def test_workbook_text_that_starts_with_an_equals_sign_is_read(tmp_path):
    texts = ["=> Mechi ya U20 leo", "=U20 wameshinda leo", "=D", "=> U20"]
    pd.DataFrame({"text": texts}).to_excel(tmp_path / "a.xlsx")
    assert load_unlabelled_file(tmp_path / "a.xlsx")[1] == texts
    pd.DataFrame({"text": ['=TRIM(A2&" a b")']}).to_excel(tmp_path / "a.xlsx")
    with pytest.raises(AfriSentiError, match=r"row 2: .* formula .* no stored result"):
        load_unlabelled_file(tmp_path / "a.xlsx")
