"""`afrisenti-api` against mocks of the servers and hosted APIs that depart from OpenAI's format."""

import math
from unittest.mock import Mock

import pytest
from mock_api import (
    YORUBA_WORDS,
    create_chat_body,
    create_error,
    create_top_list_body,
    evaluate_endpoint,
    get_predictions,
    get_probabilities,
    serve_responses,
    write_label_prompt,
)
from stubs import get_signature

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.backends.api.backend import AfriSentiAPI
from afrisenti_tasks.backends.request import ClassificationRequest
from afrisenti_tasks.errors import GenerationRequiredError

ANSWER = create_top_list_body({"positive": 0.7, "negative": 0.2})
REASONING = create_top_list_body({"Okay": 0.9}, reasoning="Okay")
SWITCHES = {"reasoning_effort", "thinking", "chat_template_kwargs"}


def evaluate_api(server, task="afrisenti_hau", **options):
    return evaluate_endpoint(server, task, "afrisenti-api", **options)


def create_completion_body(chosen_token, probability, top_list):
    values = {token: math.log(value) for token, value in top_list.items()}
    logprobs = {"tokens": [chosen_token], "token_logprobs": [math.log(probability)]}
    return {"choices": [{"text": chosen_token, "logprobs": logprobs | {"top_logprobs": [values]}}]}


def create_token_body(token, logprob, alternatives):
    entries = [{"token": text, "logprob": value} for text, value in alternatives.items()]
    content = [{"token": token, "logprob": logprob, "top_logprobs": entries}]
    return create_chat_body(token, logprobs={"content": content})


def respond_as_ollama(payload):
    return ANSWER if payload.get("reasoning_effort") == "none" else REASONING


def respond_as_gpt_5(payload):
    for name in sorted(payload.keys() & {"thinking", "chat_template_kwargs"}):
        return create_error(400, f"Unknown parameter: '{name}'.")
    if "logprobs" in payload and payload.get("reasoning_effort") != "none":
        return create_error(400, "'logprobs' is not supported with this model.")
    if payload["max_tokens"] < 10:
        return create_error(400, "Could not finish: max_tokens or model output limit was reached.")
    return ANSWER


def respond_as_deepseek(payload):
    if "reasoning_effort" in payload:
        return create_error(400, "thinking cannot be disabled when reasoning_effort is set")
    return ANSWER if payload.get("thinking") == {"type": "disabled"} else REASONING


def respond_as_older_vllm(payload):
    if "reasoning_effort" in payload:
        return create_error(400, "Input should be 'low', 'medium' or 'high'")
    return (
        ANSWER if payload.get("chat_template_kwargs") == {"enable_thinking": False} else REASONING
    )


def respond_as_strict_server(payload):
    return create_error(422, "Invalid request.") if payload.keys() & SWITCHES else ANSWER


@pytest.mark.parametrize(
    "create_response",
    [
        respond_as_ollama,
        respond_as_gpt_5,
        respond_as_deepseek,
        respond_as_older_vllm,
        respond_as_strict_server,
    ],
)
def test_reasoning_is_switched_off(create_response):
    with serve_responses(create_response, scripts_probes=True) as server:
        assert get_predictions(evaluate_api(server, limit=2)) == ["positive"] * 2


def test_rejected_tweet_does_not_switch_reasoning_on():
    def create_response(payload):
        if payload["messages"] == server.payloads[0]["messages"]:
            return create_error(400, "We cannot process this.")
        return respond_as_ollama(payload)

    with serve_responses(create_response) as server:
        predictions = get_predictions(evaluate_api(server, limit=3))
    assert sorted(predictions, key=str) == [None, "positive", "positive"]


@pytest.mark.parametrize("task", ["afrisenti_hau", "afrisenti_gen_hau"])
def test_extra_body_is_sent_and_signed(task):
    extra_bodies = [None, {"a": 1, "temperature": 0.5}, '{"temperature": 0.5, "a": 1}', {"a": 2}]
    with serve_responses(ANSWER) as server:
        runs = [evaluate_api(server, task, arguments={"extra_body": body}) for body in extra_bodies]
    assert [payload.get("a") for payload in server.payloads] == [None, 1, 1, 2]
    assert server.payloads[1]["temperature"] == 0.5
    default, first, reordered, other = map(get_signature, runs)
    assert "extra_body" not in default
    assert default != first == reordered != other


def test_rejected_field_of_extra_body_is_not_omitted():
    with (
        serve_responses(respond_as_deepseek) as server,
        pytest.raises(AfriSentiError, match="reasoning_effort"),
    ):
        evaluate_api(server, arguments={"extra_body": {"reasoning_effort": "low"}})


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        (
            "/v1/completions",
            create_completion_body("negative", 0.8, {"negative": 0.001, "positive": 0.1}),
            [0.801, 0.1],
        ),
        (
            "/v1/completions",
            create_completion_body(
                ":", 0.5, {":": 1e-3, "negative": 1e-3, "a": 0.1, "positive": 0.05}
            ),
            [0.1, 0.05],
        ),
        (
            "/v1/completions",
            create_completion_body("Ġnegative", 0.6, {"Ġnegative": 0.6, "Ġpositive": 0.3}),
            [0.6, 0.3],
        ),
        (
            "/v1/chat/completions",
            create_top_list_body({"▁negative": 0.6, "▁positive": 0.3}),
            [0.6, 0.3],
        ),
        (
            "/v1/chat/completions",
            create_token_body("negative", math.log(0.6), {"Ġpositive": math.log(0.3)}),
            [0.6, 0.3],
        ),
    ],
    ids=["SGLang", "SGLang, other token", "raw byte-level", "raw SentencePiece", "LMDeploy"],
)
def test_top_list_is_repaired(path, body, expected):
    with serve_responses(body) as server:
        assert get_probabilities(evaluate_api(server, path=path))[:2] == pytest.approx(expected)


def test_chosen_token_that_is_listed_under_another_text_is_not_counted_twice():
    end_of_turn = {
        "token": "",
        "logprob": -0.1,
        "top_logprobs": [{"token": "</s>", "logprob": -0.1}],
    }
    body = create_top_list_body({"positive": 0.7, "negative": 0.2})
    body["choices"][0]["logprobs"]["content"].append(end_of_turn)
    with serve_responses(body) as server:
        assert get_probabilities(evaluate_api(server))[:2] == pytest.approx([0.2, 0.7])


def test_top_list_that_cannot_be_repaired_raises_error():
    body = create_token_body("negative", -0.01, {"positive": -0.1})
    with serve_responses(body) as server, pytest.raises(AfriSentiError, match="contradicts"):
        evaluate_api(server)


def test_raw_vocabulary_entries_spell_words_with_diacritics(tmp_path):
    top_list = {f"Ġ{word.encode().decode('latin-1')}": 0.4 for word in YORUBA_WORDS[:2]}
    with serve_responses(create_top_list_body(top_list)) as server:
        results = evaluate_api(server, options=write_label_prompt(tmp_path, YORUBA_WORDS))
    assert get_probabilities(results)[:2] == pytest.approx([0.4, 0.4])


@pytest.mark.parametrize("token", ["\ufffd", "", "<0xC3>"])
def test_unreported_part_of_character_raises_error_only_if_label_word_has_it(tmp_path, token):
    alternatives = {token: -0.5, "búburú": -2, "negative": -2}
    with serve_responses(create_token_body(token, -0.5, alternatives)) as server:
        assert get_predictions(evaluate_api(server)) == ["negative"]
        with pytest.raises(GenerationRequiredError, match="run afrisenti_gen_hau"):
            evaluate_api(server, options=write_label_prompt(tmp_path, YORUBA_WORDS))


@pytest.mark.parametrize("alternatives", [{}, {"neutral": 0, "negative": -9999}])
def test_degenerate_logprobs_are_signed_as_greedy_also_from_cache(tmp_path, alternatives):
    options = {"limit": 2, "use_cache": str(tmp_path / "cache")}
    body = create_token_body("neutral", 0, alternatives)
    with serve_responses(body, scripts_probes=True) as server:
        for _ in range(2):
            results = evaluate_api(server, **options)
            assert get_predictions(results) == ["neutral"] * 2
            assert "|logprobs:greedy|" in get_signature(results)
        assert len(server.payloads) == 2
        assert "|logprobs:none|" in get_signature(evaluate_api(server, "afrisenti_gen_hau"))


def test_confident_model_is_not_signed_as_greedy():
    body = create_token_body("neutral", 0, {"neutral": 0, "positive": -30, "negative": -9999})
    with serve_responses(body, scripts_probes=True) as server:
        assert "|logprobs:top20|" in get_signature(evaluate_api(server))


def test_empty_response_is_requested_again_in_next_run(tmp_path):
    options = {"use_cache": str(tmp_path / "cache")}
    with serve_responses(create_chat_body(""), ANSWER) as server:
        assert get_predictions(evaluate_api(server, **options)) == [None]
        assert get_predictions(evaluate_api(server, **options)) == ["positive"]


@pytest.mark.parametrize(
    ("path", "expected_path"),
    [
        ("/v1beta/openai/", "/v1beta/openai/chat/completions"),
        ("/deployments/name?api-version=1", "/deployments/name/chat/completions?api-version=1"),
    ],
)
def test_base_url_means_chat_endpoint(path, expected_path):
    with serve_responses(ANSWER) as server:
        evaluate_api(server, path=path, apply_chat_template=True)
    assert server.request_path == expected_path


def create_label_requests(labels, contexts):
    protocol = Mock(**{"prompt.labels": {label: label for label in labels}})
    metadata = ("afrisenti_custom", 0, 1)
    return [
        ClassificationRequest(
            "loglikelihood", {}, (context, label), 0, metadata, protocol=protocol, label=label
        )
        for context in contexts
        for label in labels
    ]


def test_hundred_labels_need_one_request():
    labels = ["science/technology", *(f"topic {index:02}" for index in range(99))]
    top_lists = [{"science": 0.7, "topic": 0.002}, {"/": 0.9}, {"technology": 0.9}]
    with serve_responses(create_top_list_body(*top_lists)) as server:
        backend = AfriSentiAPI(f"{server.url}/v1/completions", model="mock")
        results = backend.loglikelihood(create_label_requests(labels, ["Text:"]))
    assert (results.index(max(results)), len(server.payloads)) == (0, 1)


def test_error_in_cache_hook_stops_run():
    with serve_responses(create_top_list_body({"The": 0.9})) as server:
        backend = AfriSentiAPI(f"{server.url}/v1/completions", model="mock", num_concurrent=4)
        backend.cache_hook = Mock(**{"add_partial.side_effect": AfriSentiError("Stop.")})
        with pytest.raises(AfriSentiError, match=r"^Stop\.$"):
            backend.loglikelihood(create_label_requests(["good", "poor"], "abcdef"))
    assert len(server.payloads) == 1
    assert backend.cache_hook.add_partial.call_args.args[2] == (-math.inf, False)
