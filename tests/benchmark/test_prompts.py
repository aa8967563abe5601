import hypothesis
import pytest
from hypothesis import strategies as st

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.benchmark.prompts import PROMPTS, Prompt

FRAGMENTS = st.sampled_from(["{tweet}", "{{tweet}}", "{language}", "{% raw %}", "\\1", "{0}", " "])


@pytest.mark.parametrize("name", PROMPTS)
def test_a_tweet_is_inserted_verbatim(name):
    prompt = PROMPTS[name]("hau")
    assert "\0" in prompt.format_item("\0")

    @hypothesis.given(st.lists(FRAGMENTS).map("".join))
    def check_tweet(tweet):
        assert prompt.format_item(tweet) == prompt.format_item("\0").replace("\0", tweet)

    check_tweet()


@pytest.mark.parametrize("name", ["afrobench_2", "afrobench_3", "afrobench_5"])
def test_afrobench_prompts_that_name_a_language_need_an_official_one(name):
    assert "Hausa" in PROMPTS[name]("hau").template
    for language in (None, "isiZulu"):
        with pytest.raises(AfriSentiError, match=f"'{name}' names a language"):
            PROMPTS[name](language)


@pytest.mark.parametrize(
    "name", ["default", "bare", "definitions", "cot", "afrobench_1", "afrobench_4"]
)
def test_other_prompts_need_no_language(name):
    assert "{language}" not in repr(PROMPTS[name](None))


def test_a_script_without_case_has_one_spelling():
    prompt = Prompt("", "{tweet}", {"negative": "አሉታዊ", "positive": "Muito bom", "neutral": "ok"})
    assert prompt.get_spellings("negative") == ["አሉታዊ"]
    assert prompt.get_spellings("positive") == ["Muito bom", "muito bom"]
