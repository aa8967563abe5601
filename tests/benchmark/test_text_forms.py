import hypothesis
import pytest
from hypothesis import strategies as st

from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.text_forms import STRIPPED_LANGUAGES, remove_markup, strip_tweet


@pytest.mark.parametrize(
    ("tweet", "without_markup", "stripped"),
    [
        ("RT @user Don't stop! 🎉 https://example.com/a", "Don't stop! 🎉", "dont stop"),
        ("'Tea &amp; cake at 10 #Party'", "Tea cake at 10 #Party", "tea cake at"),
        ("Cafe\u0301 ❤️ #Cafe\u0301s", "Cafe\u0301 ❤️ #Cafe\u0301s", "cafe\u0301"),
        ("@user", "", ""),
        ("@userÉté awww.so nice", "Été awww.so nice", "été awwwso nice"),
    ],
)
def test_forms_of_tweet(tweet, without_markup, stripped):
    assert (remove_markup(tweet), strip_tweet(tweet)) == (without_markup, stripped)


@hypothesis.given(st.text())
def test_stripped_text_has_no_digit_punctuation_or_extra_space(text):
    stripped = strip_tweet(text)
    assert set(stripped).isdisjoint("0123456789@#.,!?'-")
    assert stripped == " ".join(stripped.split())


@pytest.mark.parametrize("language", STRIPPED_LANGUAGES)
def test_official_test_tweets_are_stripped_and_dev_tweets_are_not(official_data, language):
    def compute_stripped_share(split):
        tweets = [document["tweet"].strip() for document in load_split(language, split)]
        return sum(strip_tweet(tweet) == tweet for tweet in tweets) / len(tweets)

    assert compute_stripped_share("test") > 0.9
    assert compute_stripped_share("dev") < 0.1
