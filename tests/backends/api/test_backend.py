"""`afrisenti-api` against a mock server. tests/tasks/test_chat_endpoint.py uses a real one."""

import json
import math
import re
from unittest.mock import Mock

import pytest
from lm_eval.api.instance import Instance
from mock_api import (
    create_chat_body,
    create_error,
    create_top_list_body,
    evaluate_endpoint,
    get_metric,
    get_predictions,
    get_probabilities,
    get_samples,
    serve_responses,
)
from stubs import SMOL, invoke_cli, save_run
from transformers import AutoTokenizer

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.backends.api.backend import AfriSentiAPI
from afrisenti_tasks.backends.request import ClassificationRequest
from afrisenti_tasks.errors import GenerationRequiredError

DECIDED = create_top_list_body({"negative": 0.3, "Negative": 0.2, "Positive": 0.4, "Ne": 0.05})
UNDECIDED = create_top_list_body({"The": 0.4, "Ne": 0.3, "Positive": 0.2, "negative": 0.05})
CONTINUATION = create_top_list_body({"utral": 0.9, "ver": 0.1})
SECRET = "sk-test-secret"


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    monkeypatch.setattr("afrisenti_tasks.backends.api.client.INITIAL_RETRY_DELAY_SECONDS", 0)


def evaluate_api(server, task="afrisenti_hau", **options):
    return evaluate_endpoint(server, task, "afrisenti-api", **options)


def test_spellings_are_summed_from_one_request():
    with serve_responses(DECIDED) as server:
        results = evaluate_api(server, arguments={"top_logprobs": 7})
    assert get_probabilities(results) == pytest.approx([0.5, 0.4, 0.05])
    [payload] = server.payloads
    assert (payload["logprobs"], payload["top_logprobs"], payload["temperature"]) == (True, 7, 0)
    assert payload["chat_template_kwargs"] == {"enable_thinking": False}
    assert "|logprobs:top7|" in results["configs"]["afrisenti_hau"]["metadata"]["signature"]


def test_generated_tokens_resolve_prefix_without_further_request():
    body = create_top_list_body({"Ne": 0.6, "Positive": 0.3}, {"utral": 0.7, "gative": 0.2})
    with serve_responses(body) as server:
        assert get_probabilities(evaluate_api(server)) == pytest.approx([0.12, 0.3, 0.42])
    assert len(server.payloads) == 1


def test_shorter_prefix_of_resolved_spelling_adds_no_probability():
    top_list = {"Ne": 0.4, "Negative": 0.2, "N": 0.1, "positive": 0.1}
    with serve_responses(create_top_list_body(top_list, {"utral": 1})) as server:
        assert get_probabilities(evaluate_api(server)) == pytest.approx([0.2, 0.1, 0.4])


def test_deciding_prefix_is_resolved_by_prefill():
    with serve_responses(UNDECIDED, CONTINUATION) as server:
        assert get_probabilities(evaluate_api(server)) == pytest.approx([0.05, 0.2, 0.27])
    first_payload, prefill_payload = server.payloads
    assert prefill_payload["messages"] == [
        *first_payload["messages"],
        {"role": "assistant", "content": "Ne"},
    ]
    assert (
        prefill_payload["continue_final_message"],
        prefill_payload["add_generation_prompt"],
    ) == (True, False)


def test_rejected_prefill_leaves_tweet_unparsed_and_is_not_repeated():
    error = create_error(400, "Unrecognized request argument supplied: continue_final_message")
    with serve_responses(UNDECIDED, error, UNDECIDED) as server:
        assert get_predictions(evaluate_api(server, limit=3)) == [None] * 3
    assert len(server.payloads) == 4


def test_ignored_prefill_leaves_tweet_unparsed():
    new_turn = create_top_list_body({"Sorry": 0.9}) | {"usage": {"prompt_tokens": 56}}
    with serve_responses(UNDECIDED, new_turn) as server:
        assert get_predictions(evaluate_api(server)) == [None]


@pytest.mark.parametrize("top_list", [{"The": 0.7, "Positive": 0.29}, {"I": 0.3, "positive": 0.02}])
def test_unlisted_label_is_below_remaining_probability_and_listed_label(top_list):
    with serve_responses(create_top_list_body(top_list)) as server:
        negative, positive, neutral = get_probabilities(evaluate_api(server))
    assert 0 < negative == neutral < min(1 - sum(top_list.values()), positive)


@pytest.mark.parametrize(
    "response",
    [
        create_top_list_body({"I": 0.9, "negatively": 0.1}),
        create_top_list_body({"Okay": 0.9999, "Positive": 1e-7}, {",": 0.99}),
        create_top_list_body({"Okay": 0.99, "Positive": 0.005, "negative": 0.004}),
        create_top_list_body({"Okay": 0.99, "Ne": 1e-3, "Positive": 1e-7}),
        create_top_list_body({"Ne": 0.99, "Positive": 1e-7}, {"ed": 0.99, "utral": 1e-4}),
        create_top_list_body({"negatively": 0.99, "Positive": 1e-7}),
        create_top_list_body({"<think>": 0.9, "Negative": 0.1}),
        create_top_list_body({"<|channel|>": 0.9, "Negative": 0.1}, {"analysis": 1}),
        create_top_list_body({"Okay": 0.9, "Negative": 0.1}, reasoning_content="Okay"),
        create_top_list_body({"Negative": 0.9}, reasoning="Negative"),
        create_error(400, "Filtered", code="content_filter"),
        create_chat_body(""),
        create_chat_body("\ufffd", "length"),
    ],
)
def test_tweet_without_label_at_answer_position_is_unparsed(response):
    with serve_responses(response, DECIDED) as server:
        results = evaluate_api(server, limit=2)
    assert set(get_predictions(results)) == {None, "negative"}
    assert (get_metric(results, "unparsed"), len(server.payloads)) == (0.5, 2)


@pytest.mark.parametrize(
    "top_lists",
    [
        [{"The": 0.9, "Neutral": 0.007, "negative": 0.004}],
        [{"Ne": 0.05, "The": 0.04}, {"utral": 0.1, "ver": 0.09}, {".": 0.9}],
    ],
    ids=["total above minimum", "response begins with label"],
)
def test_label_with_low_probability_is_predicted(top_lists):
    with serve_responses(create_top_list_body(*top_lists)) as server:
        assert get_predictions(evaluate_api(server)) == ["neutral"]


@pytest.mark.parametrize(
    "response",
    [
        create_chat_body("negative"),
        create_chat_body(None, "length", reasoning_content="Okay"),
        create_chat_body("no", logprobs={"content": [{"token": "no", "top_logprobs": []}]}),
        create_error(400, "Unsupported parameter: 'logprobs' is not supported with this model."),
    ],
)
def test_server_without_logprobs_raises_error_after_one_request(response):
    with (
        serve_responses(response, scripts_probes=True) as server,
        pytest.raises(GenerationRequiredError, match="run afrisenti_gen_hau"),
    ):
        evaluate_api(server, limit=20, arguments={"num_concurrent": 8})
    assert len(server.payloads) == 1


def test_later_response_without_logprobs_is_retried():
    with serve_responses(DECIDED, create_chat_body("positive"), DECIDED) as server:
        assert get_predictions(evaluate_api(server, limit=2)) == ["negative"] * 2


@pytest.mark.parametrize("has_tokenizer", [False, True])
def test_completions_endpoint_is_continued_with_prefix(has_tokenizer):
    def create_body(top_list):
        values = {token: math.log(probability) for token, probability in top_list.items()}
        text = max(values, key=values.get)
        logprobs = {"tokens": [text], "token_logprobs": [values[text]], "top_logprobs": [values]}
        return {"choices": [{"index": 0, "text": text, "logprobs": logprobs}]}

    bodies = map(create_body, [{" Ne": 0.5, " positive": 0.3, " negative": 0.1}, {"utral": 0.8}])
    with serve_responses(*bodies) as server:
        arguments = {"tokenizer": SMOL} if has_tokenizer else {}
        results = evaluate_api(server, path="/v1/completions", arguments=arguments)
    assert get_probabilities(results) == pytest.approx([0.1, 0.3, 0.4])
    encode = AutoTokenizer.from_pretrained(SMOL).encode if has_tokenizer else str
    prompt = get_samples(results)[0]["arguments"][0][0]
    expected = [(encode(prompt), 20), (encode(f"{prompt} Ne"), 20)]
    assert [(payload["prompt"], payload["logprobs"]) for payload in server.payloads] == expected


@pytest.mark.parametrize("task", ["afrisenti_hau", "afrisenti_gen_hau"])
def test_fields_that_server_rejects_are_omitted_from_later_requests(task):
    def create_response(payload):
        if "max_tokens" in payload:
            return create_error(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")
        for name in ("chat_template_kwargs", "stop", "temperature"):
            if name in payload:
                return create_error(400, f"Unsupported parameter: '{name}'.")
        return DECIDED

    with serve_responses(create_response) as server:
        evaluate_api(server, task, limit=3)
    assert len(server.payloads) == 3 + 3
    assert server.payloads[-1]["max_completion_tokens"] == (4096 if "gen" in task else 3)


def test_rejected_user_temperature_raises_error():
    with (
        serve_responses(create_error(400, "Unsupported value: 'temperature'")) as server,
        pytest.raises(AfriSentiError, match="Unsupported value"),
    ):
        evaluate_api(server, "afrisenti_gen_hau", gen_kwargs={"temperature": 0.7})


def test_prompts_with_shared_prefix_are_sent_together():
    with serve_responses(DECIDED) as server:
        evaluate_api(server, "afrisenti_hau,afrisenti_pcm", limit=4, num_fewshot=3)
    first_lines = [payload["messages"][0]["content"].split("\n")[0] for payload in server.payloads]
    assert first_lines == [first_lines[0]] * 4 + [first_lines[-1]] * 4


def test_failed_run_resumes_and_other_model_is_not_served_from_cache(tmp_path):
    options = {"limit": 5, "use_cache": str(tmp_path / "cache")}
    with serve_responses(DECIDED, DECIDED, create_error(402, "No credit"), DECIDED) as server:
        with pytest.raises(AfriSentiError, match="No credit"):
            evaluate_api(server, **options)
        server.probes.clear()
        results = evaluate_api(server, arguments={"num_concurrent": 2}, **options)
        assert get_predictions(results) == ["negative"] * 5
        assert results["config"]["token_usage"]["requests"] == 3 + len(server.probes)
        server.probes.clear()
        results = evaluate_api(server, arguments={"model": "other"}, **options)
        assert results["config"]["token_usage"]["requests"] == 5 + len(server.probes)


def test_saved_run_has_token_usage_and_no_key_and_opens_in_every_command(tmp_path):
    unparsed = create_top_list_body({"I": 0.9})
    for name, response in [("a", DECIDED), ("b", create_top_list_body({"positive": 0.9}))]:
        with serve_responses(unparsed, DECIDED, response) as server:
            options = {"model_args": {"base_url": f"{server.url}/v1"}, "apply_chat_template": True}
            save_run(tmp_path / name, "afrisenti_hau", "afrisenti-api", name, limit=12, **options)
    assert server.request_headers["Authorization"] == f"Bearer {SECRET}"
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*.json*"))
    [results_path] = tmp_path.glob("a/*/results_*.json")
    count = 12 + len(server.probes)
    assert json.loads(results_path.read_bytes())["config"]["token_usage"] == {
        "requests": count,
        "prompt_tokens": 50 * count,
        "cached_prompt_tokens": 30 * count,
        "completion_tokens": 2 * count,
    }
    assert re.search(f"{50 * count}.*{30 * count}", invoke_cli("score", tmp_path / "a"), re.DOTALL)
    assert "nan" not in invoke_cli("score", tmp_path / "b", "--calibrate").lower().split()
    assert "hau" in invoke_cli("compare", tmp_path / "a", tmp_path / "b")
    output = invoke_cli("report", tmp_path / "a", "--output", tmp_path / "report.html")
    assert "top log-probabilities" in output


def test_dry_run_counts_all_tasks_and_sends_nothing_despite_cache(tmp_path, capsys):
    tasks = "afrisenti_hau,afrisenti_gen_pcm"
    options = {"limit": 5, "use_cache": str(tmp_path / "cache")}
    with serve_responses(DECIDED) as server:
        evaluate_api(server, tasks, **options)
        server.probes.clear()
        with pytest.raises(SystemExit) as exit_info:
            evaluate_api(server, tasks, arguments={"dry_run": True}, **options)
    assert (exit_info.value.code, len(server.payloads), server.probes) == (0, 10, [])
    counts = re.search(r"(\d+) requests with about ([\d,]+) prompt", capsys.readouterr().out)
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    texts = [turn["content"] for payload in server.payloads for turn in payload["messages"]]
    assert counts[1] == "10"
    expected_token_count = len(tokenizer.encode("".join(texts)))
    assert int(counts[2].replace(",", "")) == pytest.approx(expected_token_count, rel=0.3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"base_url": None}, "base_url must be an HTTP URL"),
        ({"base_url": "127.0.0.1:9/v1"}, "base_url must be an HTTP URL"),
        ({"base_url": f"http://user:{SECRET}@127.0.0.1:9/v1"}, "OPENAI_API_KEY"),
        ({"api_key": SECRET}, "'api_key'.*OPENAI_API_KEY"),
        ({"header": {"x-api-key": SECRET}}, "OPENAI_API_KEY"),
        ({"max_length": 256, "tokenizer": SMOL}, "Cannot enforce max_length=256"),
        ({"max_length": 256, "base_url": "http://127.0.0.1:9/v1/completions"}, "Cannot enforce"),
        ({"api_key_env": SECRET}, "api_key_env must be the name of an environment variable"),
        ({"extra_body": '{"top_k": 1'}, "extra_body must be a JSON object"),
        ({"extra_body": [1]}, "extra_body must be a JSON object"),
        ({"extra_body": {"stream": True}}, "extra_body cannot set 'stream'"),
        ({"extra_body": {"provider": {"api_key": SECRET}}}, "extra_body has a credential"),
        ({"model": None}, "needs model="),
        ({"dryrun": True}, "Unknown --model_args for afrisenti-api: 'dryrun'"),
        ({"dry_run": "yes"}, "dry_run must be true or false, got 'yes'"),
        ({"top_logprobs": 0}, "top_logprobs must be an integer >= 1, got 0"),
        ({"num_concurrent": "many"}, "num_concurrent must be an integer >= 1, got 'many'"),
    ],
)
def test_invalid_argument_raises_error(arguments, message):
    with pytest.raises(AfriSentiError, match=message) as error:
        AfriSentiAPI(**{"model": "mock", "base_url": "http://127.0.0.1:9/v1"} | arguments)
    assert SECRET not in str(error.value)


def test_max_length_is_enforced_on_completions_endpoint():
    options = {"path": "/v1/completions", "arguments": {"tokenizer": SMOL, "max_length": 256}}
    with serve_responses(DECIDED) as server, pytest.raises(AfriSentiError, match="context limit"):
        evaluate_api(server, "afrisenti_amh", num_fewshot=6, **options)
    assert not server.payloads


def test_think_end_token_removes_reasoning_only_for_other_tasks():
    response = "It is positive.</think>negative"
    with serve_responses(create_chat_body(response)) as server:
        backend = AfriSentiAPI(f"{server.url}/v1", model="mock", think_end_token="</think>")
        backend.cache_hook = Mock()
        context = backend.apply_chat_template([{"role": "user", "content": "Hello"}])
        fields = ("generate_until", {}, (context, {}), 0)
        requests = [ClassificationRequest(*fields, protocol=Mock()), Instance(*fields)]
        assert backend.generate_until(requests) == [response, "negative"]
    cached_responses = [call.args[2] for call in backend.cache_hook.add_partial.call_args_list]
    assert sorted(cached_responses) == [response, "negative"]


def test_likelihood_request_of_other_task_on_chat_endpoint_raises_error():
    request = Instance("loglikelihood", {}, ("a", "b"), 0, ("arc_easy", 0, 1))
    with serve_responses(DECIDED) as server, pytest.raises(AfriSentiError, match="arc_easy needs"):
        AfriSentiAPI(f"{server.url}/v1", model="mock").loglikelihood([request])
