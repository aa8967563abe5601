"""Label extraction. The responses in the JSON Lines files here are model-written."""

import re
import unicodedata
from pathlib import Path

import hypothesis
import pytest
from hypothesis import strategies as st
from stubs import read_json_lines

from afrisenti_tasks import extract_label
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS
from afrisenti_tasks.benchmark.reasoning import REASONING_MARKERS

DIRECTORY = Path(__file__).parent
CASES = [
    *read_json_lines(DIRECTORY / "responses.jsonl"),
    *read_json_lines(DIRECTORY / "hard_responses.jsonl"),
]
TOPICS = ["science/technology", "World News", "sports", "Sci/Tech (other)", "ስፖርት", "eré ìdárayá"]
SWAHILI = {"negative": "si nzuri", "positive": "nzuri", "neutral": "wastani"}
YORUBA = {"negative": "kò dára", "positive": "dára", "neutral": "àárín gbùngbùn"}
AMHARIC = {"negative": "አሉታዊ", "positive": "አዎንታዊ", "neutral": "ገለልተኛ"}
CHINESE = {"negative": "不好", "positive": "好", "neutral": "中性"}
LETTERS = {"negative": "A", "positive": "B", "neutral": "C"}
CODES = {"negative": "-1", "positive": "1", "neutral": "0"}
FRAGMENTS = [
    *AFRISENTI_LABELS,
    "not",
    "\n\n",
    "Tweet:",
    '"',
    "'",
    "<think>",
    "is",
    ".",
    "Sentiment:",
]


def test_model_written_responses():
    assert [case for case in CASES if extract_label(case["response"]) != case["label"]] == []


def test_model_written_responses_for_other_label_sets():
    cases = read_json_lines(DIRECTORY / "label_set_responses.jsonl")
    labels = [extract_label(case["response"], labels=case["labels"]) for case in cases]
    assert labels == [case["label"] for case in cases]


@pytest.mark.parametrize("case", read_json_lines(DIRECTORY / "label_word_cases.jsonl"))
def test_label_word_cases(case):
    # Only Swahili grammar distinguishes "si chanya, ni hasi" from "ni chanya, si hasi".
    expected = None if "si chanya, ni hasi" in case["reply"] else case["answer"]
    assert extract_label(case["reply"], label_words=case.get("label_words")) == expected


@hypothesis.settings(max_examples=10)
@hypothesis.given(st.permutations([*TOPICS, "not hate", "Abuse"]), st.booleans())
def test_renaming_the_labels_keeps_the_verdict(labels, truncated):
    names = dict(zip(AFRISENTI_LABELS, labels, strict=False))
    label_pattern = re.compile(rf"(?i)\b(?:{'|'.join(names)})\b")
    for response in (case["response"] for case in CASES):
        if re.search(r"(?i)(?:tiv|neutr)[oa]\b|final(?:neg|pos)|neutralT", response):
            continue  # `label_pattern` cannot rename an inflected or joined label
        renamed = label_pattern.sub(lambda match: names[match[0].lower()], response)
        expected = names.get(extract_label(response, truncated=truncated))
        assert extract_label(renamed, labels=labels, truncated=truncated) == expected, renamed


@hypothesis.given(st.lists(st.sampled_from(FRAGMENTS)).map(" ".join))
def test_word_outside_the_label_set_is_never_returned(response):
    labels = ["Negative", "Positive"]
    assert extract_label(response, labels=labels) in (*labels, None)
    assert extract_label("Sentiment: neutral", labels=labels) is None


def test_one_hundred_labels():
    for labels in ([str(index) for index in range(100)], [f"Area {index}" for index in range(100)]):
        assert [extract_label(f"Category: {label}.", labels=labels) for label in labels] == labels
        assert extract_label(", ".join(labels), labels=labels) is None


@pytest.mark.parametrize(
    ("response", "item_prefix", "expected"),
    [
        ("Mada: sports\n\nKichwa: Simu mpya\nMada: World News", "Kichwa:", "sports"),
        ("Headline: World News in brief\nTopic: sports", "Headline:", "sports"),
        (" weather\n\nHeadline: A late goal\nTopic: sports", "Headline:", None),
        ('"sports"', '"', "sports"),
    ],
)
def test_item_prefix_starts_an_ignored_item(response, item_prefix, expected):
    assert extract_label(response, labels=TOPICS, item_prefix=item_prefix) == expected


def test_all_real_responses(shared_directory):
    cases = read_json_lines(shared_directory / "replies/real_labelled.jsonl")
    assert len(cases) == 191
    assert [case for case in cases if extract_label(case["reply"]) != case["answer"]] == []


@hypothesis.given(
    st.lists(st.sampled_from(FRAGMENTS)).map(" ".join),
    st.sampled_from([("<think>", "</think>"), ("[THINK]", "[/THINK]"), *REASONING_MARKERS.items()]),
    st.sampled_from(AFRISENTI_LABELS),
    st.booleans(),
)
def test_delimited_reasoning_never_counts(reasoning, markers, label, truncated):
    opening, closing = markers
    assert extract_label(opening + reasoning, truncated=truncated) is None
    assert extract_label(opening + reasoning + closing + label, truncated=truncated) == label
    response = reasoning + closing + label
    assert extract_label(response, truncated=truncated, starts_in_reasoning=True) == label


@hypothesis.settings(max_examples=300)
@hypothesis.given(
    st.sampled_from(
        [
            'The Hausa statement "{tweet}" has a {label} sentiment.',
            'Sure! I\'d be happy to help you with that.\n\nThe tweet "{tweet}" is {label}.',
            'I would label the sentiment of the statement "{tweet}" as "{label}".',
            'The sentiment of the Twi statement "{tweet}" is {label}.',
        ]
    ),
    st.lists(
        st.sampled_from(["i no go", "don't", "come.", "o!", '"oga"', "una'", "but", "if", "wait,"]),
        min_size=1,
        max_size=40,
    ).map(" ".join),
    st.lists(
        st.sampled_from(
            [
                "Overall, the tone is {}.",
                "However, a reader might find it {}.",
                'The word "haba" has a {} sentiment.',
                "Therefore, the sentiment is {} in some contexts.",
                "\n* wahala: {}\n",
            ]
        ),
        max_size=4,
    ),
    st.permutations(AFRISENTI_LABELS),
    st.booleans(),
)
def test_opening_verdict_outranks_later_caveats(template, tweet, caveats, labels, truncated):
    sentences = [template.format(tweet=tweet, label=labels[0].title())]
    sentences += [caveat.format(labels[1]) for caveat in caveats]
    assert extract_label(" ".join(sentences), truncated=truncated) == labels[0]


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("Negative", "negative"),
        ("O sentimento do tweet é positivo. A palavra", "positive"),
        ("The sentiment of the tweet is:\n\nNegative\n\nThe writer", "negative"),
        ("Sentiment:\n**Negative**\n\nThe writer is angry, although the emoji is", "negative"),
        ("Sure! The tweet is neutral. It mentions a positive test and", "neutral"),
        ("<think>Positive?</think>The sentiment is negative because the", "negative"),
        ("Let me translate the tweet. It is positive in the greeting, and then", None),
        ("The first word is positive. The second", None),
        ("At first glance the tweet is positive. Looking at the", None),
        ("The tweet seems positive, but let me check the", None),
        ("Okay, the sentiment could be negative, since", None),
        ('The tweet says "God bless." It is positive. Now the second', None),
        ("The first word is a greeting, so the sentiment is positive so far, but the second", None),
        ("The first word is a greeting, so the sentiment is positive, and the", None),
        ("The tweet is positive, but the", None),
        ("Negative - the word wahala means", "negative"),
        ("The tweet mentions a negative event and", None),
        ("Positive. Wait, it is negative. Or is", None),
        ("thought\nThe sentiment is positive. Checking the", None),
        ("<think>Positive?</think>Let me explain. It is negative because", None),
        ('"Nagode" means thanks, which is positive. Next, "banza" means', None),
        ("Nagode is positive. The next word is banza, which means", None),
        ("Hmm, this looks negative. Let me translate word by word: wannan", None),
        ("The tweet seems positive. But wait, let me translate each word. Allah ya", None),
        ("Negative sentiment would mean the writer is angry. Let me translate", None),
        ("Okay, my guess is positive, but I should translate it first. The", None),
        ('First, "barka" is positive. The second word', None),
        ("My task is to decide: is it positive", None),
        ('"Nagode" is positive. It means', "positive"),
        ("This looks negative. Let me explain: the writer", "negative"),
        ("The tweet is negative. Let me translate it: the", "negative"),
    ],
)
def test_truncated_response_needs_an_opening_verdict(response, expected):
    assert extract_label(response, truncated=True) == expected


@pytest.mark.parametrize(
    ("response", "truncated", "expected"),
    [
        ("The sentiment is positive. Checking the", True, None),
        ("The sentiment is positive. The ending mocks, so it is negative.", False, "negative"),
        ("The sentiment is positive. The ending mocks.The tweet is negative.", False, "negative"),
        ("Neutral\n\nFor a fan, it is positive.", False, "neutral"),
        ("It is positive.</think>Negative. The writer", True, "negative"),
    ],
)
def test_prompt_that_opens_a_reasoning_block(response, truncated, expected):
    assert extract_label(response, truncated=truncated, starts_in_reasoning=True) == expected


@pytest.mark.parametrize("label_words", [SWAHILI, YORUBA, AMHARIC, CHINESE, CODES])
@pytest.mark.parametrize(("word_form", "response_form"), [("NFC", "NFD"), ("NFD", "NFC")])
@pytest.mark.parametrize("template", ["{}", " **{}**.", '{{"jibu": "{}"}}', "Hisia: {}\n\nAsante."])
def test_label_words_in_any_script_and_normal_form(label_words, word_form, response_form, template):
    words = {label: unicodedata.normalize(word_form, word) for label, word in label_words.items()}
    for label, word in label_words.items():
        response = unicodedata.normalize(response_form, template.format(word.upper()))
        assert extract_label(response, label_words=words) == label
        assert extract_label(response, label_words=words, truncated=True) == label


@pytest.mark.parametrize(
    ("response", "label_words", "expected"),
    [
        ("Hisia ya ujumbe huu si nzuri. Neno la kwanza ni nzuri.", SWAHILI, "negative"),
        ("Neno la kwanza ni nzuri. Mwisho ni tusi.\nHisia: si nzuri", SWAHILI, "negative"),
        ("nzuri, si nzuri, wastani", SWAHILI, None),
        ("Jibu ni nzuri, si nzuri au wastani.", SWAHILI, None),
        ("The sentiment is neutral.", SWAHILI, "neutral"),
        ("mzuri nzurisana", SWAHILI, None),
        ("dára\u0323", YORUBA, None),
        ("ስሜቱ አሉታዊ ነው። ሰላምታው አዎንታዊ ነው።", AMHARIC, "negative"),
        ("这条推文的情感不好。", CHINESE, "negative"),
        ("好的一面和不好的一面", CHINESE, None),
        ("final", {"negative": "draft", "positive": "final"}, "positive"),
        ("10", CODES, None),
        ("0.1", CODES, None),
        ("b", LETTERS, "positive"),
        ("A", LETTERS, "negative"),
        ("A blessing for a friend.", LETTERS, None),
        ("A because it is a curse.", LETTERS, "negative"),
        ("B is correct.", LETTERS, "positive"),
        ("Jibu ni C kwa sababu ni habari.", LETTERS, "neutral"),
        ("It was sent at 9 a.m.", LETTERS, None),
        ("hasi, kwa sababu si chanya", {"negative": "hasi", "positive": "chanya"}, "negative"),
        ("positive", {"negative": "positive", "positive": "negative"}, "negative"),
    ],
)
def test_label_words_in_sentences(response, label_words, expected):
    assert extract_label(response, label_words=label_words) == expected
