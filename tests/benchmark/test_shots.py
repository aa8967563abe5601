from collections import Counter

import hypothesis
import pytest
from hypothesis import strategies as st

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.labels import AFRISENTI_LABELS as LABELS
from afrisenti_tasks.benchmark.overlap import collect_fingerprints, compute_fingerprints
from afrisenti_tasks.benchmark.shots import select_shots

POOL = [
    {"tweet": f"{label} {'a' * length}", "language": "swa", "label": label}
    for label in LABELS
    for length in range(1, 9)
]


@hypothesis.given(st.integers(0, 18), st.integers())
def test_shots_are_fixed_balanced_and_unseen(count, seed):
    scored = [shot | {"tweet": f"@user {shot['tweet'].upper()}!"} for shot in POOL[::4]]
    shots = select_shots(POOL, scored, count, seed)
    assert shots == select_shots(POOL[::-1], scored, count, seed)
    assert len({shot["tweet"] for shot in shots}) == count
    assert not any(shot in POOL[::4] for shot in shots)
    assert all(shot in shots for shot in select_shots(POOL, scored, count // 2, seed))
    labels = Counter(shot["label"] for shot in shots)
    assert all(count // 3 <= labels[label] <= -(-count // 3) for label in LABELS)


def test_the_seed_determines_the_label_order():
    assert {select_shots(POOL, [], 6, seed)[-1]["label"] for seed in range(20)} == set(LABELS)


def test_too_many_shots_raise_an_error():
    with pytest.raises(AfriSentiError, match="num_fewshot must be at most 24 for swa, got 25"):
        select_shots(POOL, [], 25, 0)


@pytest.mark.parametrize(
    "variant", ["RT @user: Ẹ káàárọ̀ o! https://t.co/x 😀", "e kaaaro o #Àárọ̀", "#e kaaaro o 2"]
)
def test_cleaned_tweets_are_near_duplicates(variant):
    assert compute_fingerprints(variant) & compute_fingerprints("e kaaaro o")


def test_tweets_without_letters_are_not_all_near_duplicates():
    assert not compute_fingerprints("😀") & compute_fingerprints("😡")


@pytest.mark.parametrize(("code", "known"), [("pcm", 1128), ("hau", 475), ("yor", 260), ("amh", 0)])
def test_fingerprints_find_the_known_overlaps(official_data, code, known):
    seen = collect_fingerprints(load_split(code, "train") + load_split(code, "dev"))
    found = sum(bool(seen & compute_fingerprints(doc["tweet"])) for doc in load_split(code, "test"))
    assert found >= known if known else found == 0


def test_subtask_b_shots_cover_distinct_languages():
    pool = load_split("multilingual", "train")
    for count in (6, 12):
        assert len({shot["language"] for shot in select_shots(pool, [], count, 1)}) == count
