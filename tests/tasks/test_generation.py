import json
import unicodedata

import pytest
from lm_eval.models.api_models import JsonChatStr
from lm_eval.models.huggingface import HFLM
from stubs import SMOL, StubLM, evaluate_sample_file, get_samples, get_signature, run_evaluation
from tiny_models import ScriptedHFLM, create_tiny_backend, read_trl_template

from afrisenti_tasks import AfriSentiError

TASK = "afrisenti_gen_custom"
REASONING = "It may be positive.\n\nThe sentiment is positive, or is it"


def predict_from_response(response, model=None, **arguments):
    model = model or StubLM()
    model.answer = lambda doc: response
    (sample,) = get_samples(evaluate_sample_file(TASK, model, limit=1, **arguments))
    assert sample["resps"] == [[response or ""]]
    return sample["filtered_resps"][0]


def test_the_response_and_its_label_are_both_logged():
    assert predict_from_response("**Negative**") == "negative"
    assert predict_from_response("") == predict_from_response(None) == "unparsed"


def test_unparsed_and_truncated_responses_are_counted_in_tasks_and_groups():
    model = StubLM(lambda doc: REASONING if doc["language"] == "orm" else doc["label"])
    model.tok_encode = str.split
    settings = {"max_gen_toks": len(REASONING.split())}
    options = {"allow_unparsed": True}
    run = run_evaluation("afrisenti_gen_subtask_c", model, options, gen_kwargs=settings)
    results = run["results"]
    for name, expected in {"orm": 1, "tir": 0, "subtask_c": 0.5}.items():
        scores = results[f"afrisenti_gen_{name}"]
        assert scores["unparsed,none"] == scores["truncated,none"] == expected
        assert scores["weighted_f1,none"] == scores["macro_f1,none"] == 1 - expected


@pytest.mark.parametrize("chat", [True, False])
def test_stop_strings_do_not_end_preambles_or_reasoning(chat):
    model = StubLM()
    response = f"\n\n<think>{REASONING}</think>\n\nSure!\n\nNeutral"
    assert predict_from_response(response, model, apply_chat_template=chat) == "neutral"
    stop_strings = model.requests[0].args[1]["until"]
    assert not any(stop_string in response for stop_string in stop_strings)
    assert ("\n\nTweet:" in stop_strings) == (not chat)


@pytest.mark.parametrize("name", ["max_gen_toks", "max_new_tokens", "max_tokens"])
def test_the_users_stop_strings_and_token_limit_take_precedence(name):
    model = StubLM()
    predict_from_response("", model, gen_kwargs={"until": ["."], name: 2048})
    assert model.requests[0].args[1] == {"until": ["."], "max_gen_toks": 2048, "do_sample": False}


@pytest.mark.parametrize("value", [0, -1, "many"])
def test_an_invalid_token_limit_raises_an_error(value):
    with pytest.raises(
        AfriSentiError, match=f"max_tokens must be a positive integer, got {value!r}"
    ):
        predict_from_response("", gen_kwargs={"max_tokens": value})


def get_default_token_limit(template_name, options=None, **backend_options):
    template = read_trl_template(template_name)
    backend = create_tiny_backend(template, backend_class=ScriptedHFLM, **backend_options)
    run = evaluate_sample_file(TASK, backend, options, limit=3, apply_chat_template=True)
    prompts, settings = zip(*(sample["arguments"][0] for sample in get_samples(run)), strict=True)
    assert f"max_gen_toks={settings[0]['max_gen_toks']}," in get_signature(run)
    return settings[0]["max_gen_toks"], max(len(backend.tokenizer.encode(p)) for p in prompts)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *[(name, 128) for name in ("smollm2", "llama3", "gemma3")],
        *[(name, 4096) for name in ("qwen3", "qwen3_6", "deepseek_r1_distill", "glm4moe")],
        *[(name, 4096) for name in ("gptoss", "gemma4", "smollm3", "mistral_large_4")],
    ],
)
def test_the_default_token_limit_depends_on_the_template(name, expected):
    assert get_default_token_limit(name)[0] == expected


def test_the_default_token_limit_is_what_the_context_leaves():
    token_limit, prompt_length = get_default_token_limit("qwen3", context_length=1000)
    assert token_limit == 1000 - prompt_length


def test_the_default_token_limit_of_a_chat_api_is_4096():
    model = StubLM()
    model.apply_chat_template = lambda messages: JsonChatStr(json.dumps(messages))
    predict_from_response("", model, apply_chat_template=True)
    assert model.requests[0].args[1]["max_gen_toks"] == 4096


def test_the_cot_prompt_has_a_final_answer_line_and_a_larger_token_limit():
    model = StubLM(lambda doc: f"It looks neutral at first.\n\nSentiment: {doc['label']}")
    run = run_evaluation("afrisenti_gen_hau", model, {"prompt": "cot"}, num_fewshot=3)
    prompt, settings = model.requests[0].args
    assert prompt.count("\nAnswer: Sentiment: ") == 3
    assert settings["max_gen_toks"] == 1024
    assert run["results"]["afrisenti_gen_hau"]["acc,none"] == 1


def test_label_words_are_extracted_in_any_normal_form(tmp_path):
    words = {"negative": "búburú", "positive": "dára", "neutral": "àárín gbùngbùn"}
    text = "template: '{tweet}'\nlabels:\n" + "".join(f"  {k}: {v}\n" for k, v in words.items())
    (tmp_path / "prompt.yaml").write_text(text, "utf-8")
    model = StubLM(lambda doc: unicodedata.normalize("NFD", words[doc["label"]].capitalize()))
    run = run_evaluation("afrisenti_gen_yor", model, {"prompt": tmp_path / "prompt.yaml"})
    assert all(s["filtered_resps"] == [s["doc"]["label"]] for s in get_samples(run))


def test_think_end_token_changes_nothing_on_a_backend_that_ignores_it():
    def predict_label(response, **model_arguments):
        model = StubLM(turn_opening="<assistant><think>")
        model.tok_encode = str.split
        settings = {"max_gen_toks": len(REASONING.split())}
        return predict_from_response(
            response,
            model,
            apply_chat_template=True,
            gen_kwargs=settings,
            model_args=model_arguments,
        )

    for response, expected in [(REASONING, "unparsed"), ("Positive?</think>negative", "negative")]:
        assert predict_label(response) == expected
        assert predict_label(response, think_end_token="</think>") == expected


@pytest.mark.parametrize("chat", [True, False])
def test_a_real_model_states_a_label_after_examples(chat):
    backend = HFLM(SMOL, device="cpu", dtype="float32")
    arguments = {"limit": 2, "num_fewshot": 3, "apply_chat_template": chat}
    scores = run_evaluation("afrisenti_gen_pcm", backend, **arguments)["results"][
        "afrisenti_gen_pcm"
    ]
    assert scores["unparsed,none"] == scores["truncated,none"] == 0
