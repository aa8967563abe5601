"""A scripted HTTP server on loopback, for responses that a real server does not produce."""

import json
import math
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from stubs import run_evaluation

from afrisenti_tasks.backends.api.prompts import PROBE_TEXT

YORUBA_WORDS = ("búburú", "dáadáa", "àárín")
AMHARIC_WORDS = ("አሉታዊ", "አዎንታዊ", "ገለልተኛ")
USAGE = {
    "prompt_tokens": 50,
    "completion_tokens": 2,
    "prompt_tokens_details": {"cached_tokens": 30},
}


class Response(NamedTuple):
    """A response with a status or headers. A `body` of `None` closes the connection instead."""

    status: int
    body: Any
    headers: tuple = ()


class MockHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.request_path, self.server.request_headers = self.path, self.headers
        (self.server.probes if is_probe(payload) else self.server.payloads).append(payload)
        if is_probe(payload) and not self.server.scripts_probes:
            result = create_top_list_body({"Hello": 0.5})
        else:
            result = self.server.create_response(payload)
        if isinstance(result, dict) and self.server.model:
            result = {"model": self.server.model} | result
        status, body, headers = result if isinstance(result, Response) else Response(200, result)
        if body is not None:
            content = (body if isinstance(body, str) else json.dumps(body)).encode()
            self.send_response(status)
            default_headers = {"Content-Length": len(content), "Content-Type": "application/json"}
            for name, value in (default_headers | dict(headers)).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


def is_probe(payload):
    """Return whether `payload` examines the server, and does not ask for a label."""
    fields = payload.get("sampling_params", payload)
    names = ("max_tokens", "max_completion_tokens", "max_new_tokens")
    scores_prompt = payload.keys() & {"echo", "return_logprob", "logit_bias"}
    return PROBE_TEXT in str(payload) or (1 in map(fields.get, names) and not scores_prompt)


@contextmanager
def serve_responses(*responses, scripts_probes=False, model=None):
    """Serve `responses` in order, repeating the last. A callable one receives the payload.

    Probes are recorded in `probes`, not in `payloads`, and get a fixed response unless
    `scripts_probes` is set.
    """
    queue = list(responses)

    def create_response(payload):
        response = queue.pop(0) if len(queue) > 1 else queue[0]
        return response(payload) if callable(response) else response

    with ThreadingHTTPServer(("127.0.0.1", 0), MockHandler) as server:
        server.payloads, server.create_response = [], create_response
        server.probes, server.scripts_probes, server.model = [], scripts_probes, model
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def create_error(status, message, headers=(), **fields):
    return Response(status, {"error": {"message": message, **fields}}, headers)


def create_chat_body(content, finish_reason="stop", logprobs=None, **message_fields):
    message = {"role": "assistant", "content": content, **message_fields}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason, "logprobs": logprobs}
    return {"choices": [choice], "usage": USAGE}


def create_top_list_body(*top_lists, **message_fields):
    """Return a greedy chat completion. Each of `top_lists` maps a token to its probability."""
    content = []
    for top_list in top_lists:
        entries = [
            {"token": token, "bytes": list(token.encode()), "logprob": math.log(probability)}
            for token, probability in sorted(top_list.items(), key=lambda item: -item[1])
        ]
        content.append(entries[0] | {"top_logprobs": entries})
    text = "".join(entry["token"] for entry in content)
    return create_chat_body(text, "length", {"content": content}, **message_fields)


def evaluate_endpoint(server, task, backend, path="/v1/chat/completions", arguments=(), **options):
    """Run `task` on one tweet, or on `limit` tweets, against `server`."""
    model_args = {"model": "mock", "base_url": server.url + path, **dict(arguments)}
    defaults = {"limit": 1, "apply_chat_template": path.endswith(("chat/completions", "messages"))}
    return run_evaluation(task, backend, model_args=model_args, **defaults | options)


def get_samples(results):
    [samples] = results["samples"].values()
    return samples


def get_metric(results, name):
    [metrics] = results["results"].values()
    return metrics[f"{name},none"]


def get_probabilities(results):
    """Return the first tweet's probability of each label."""
    return [math.exp(value) for value, _ in get_samples(results)[0]["filtered_resps"]]


def get_predictions(results):
    return [sample["weighted_f1"][1] for sample in get_samples(results)]


def write_label_prompt(directory, words):
    """Write a prompt with `words` for negative, positive and neutral, and return its option."""
    fields = {
        "instruction": "Classify the sentiment of the tweet as {}, {} or {}.".format(*words),
        "template": "Tweet: {tweet}\nSentiment:",
        "labels": dict(zip(("negative", "positive", "neutral"), words, strict=True)),
    }
    path = directory / "prompt.yaml"
    path.write_text(json.dumps(fields, ensure_ascii=False), encoding="utf-8")
    return {"prompt": path}
