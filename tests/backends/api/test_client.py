"""Retries, rate limits, interruption and redaction in the HTTP client."""

import asyncio
import signal
import socket
import threading
import time
from email.utils import formatdate

import pytest
from mock_api import create_error, serve_responses

from afrisenti_tasks import AfriSentiError
from afrisenti_tasks.backends.api.client import APIClient, ClientConfig


class RecordingClient(APIClient):
    """Records each delay instead of waiting for it."""

    def __init__(self, url, **settings):
        super().__init__(ClientConfig(url, **settings))
        self.delays, self.results = [], {}

    def _compute_retry_delay(self, *arguments):
        self.delays.append(super()._compute_retry_delay(*arguments))
        return 0

    def send_items(self, count=1):
        async def send_item(index):
            self.results[index] = await self.post({"index": index}, dict)

        self.process_items(send_item, range(count))


@pytest.mark.parametrize(
    ("headers", "expected_delays"),
    [
        ({"Retry-After": "7"}, [7] * 6),
        ({"Retry-After": "1", "retry-after-ms": "250"}, [0.25] * 6),
        ({"Retry-After": "later"}, [1, 2, 4, 8, 16, 30]),
        ({}, [1, 2, 4, 8, 16, 30]),
    ],
)
def test_rate_limit_is_retried_after_requested_delay(headers, expected_delays):
    with serve_responses(*[create_error(429, "Slow down", headers)] * 6, {"ok": 1}) as server:
        client = RecordingClient(server.url, max_attempts=3)
        client.send_items()
    assert (client.delays, client.results) == (expected_delays, {0: {"ok": 1}})


def test_retry_after_may_be_http_date():
    headers = {"Retry-After": formatdate(time.time() + 800, usegmt=True)}
    with serve_responses(create_error(429, "Slow down", headers), {}) as server:
        client = RecordingClient(server.url)
        client.send_items()
    assert client.delays == [pytest.approx(600, abs=200)]


@pytest.mark.parametrize(
    ("response", "message", "request_count"),
    [
        (create_error(429, "Slow down"), r"Slow down \(attempts: 10\)", 10),
        (create_error(429, "Daily quota", {"Retry-After": "86400"}), "86,400 s", 1),
        (create_error(429, "No credit", code="insufficient_quota"), "No credit", 1),
        (create_error(404, "Unknown\nmodel"), "HTTP 404: Unknown model", 1),
        (create_error(200, "Invalid key", code=401), "Invalid key", 1),
        (create_error(500, "Crash"), r"Crash \(attempts: 3\)", 3),
    ],
)
def test_permanent_failure_stops_remaining_requests(response, message, request_count):
    with serve_responses(response) as server, pytest.raises(AfriSentiError, match=message):
        RecordingClient(server.url).send_items(5)
    assert len(server.payloads) == request_count


def test_unreachable_server_raises_error():
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound_socket.getsockname()[1]}/v1"
        with pytest.raises(AfriSentiError, match=f"Request to {url} failed: Cannot connect"):
            RecordingClient(url).send_items()


def test_error_message_contains_no_credential():
    with serve_responses(create_error(401, "Bad: sk-header, in-query or in-url.")) as server:
        url = server.url.replace("//", "//user:in-url@") + "/v1?key=in-query"
        with pytest.raises(AfriSentiError) as error:
            RecordingClient(url, headers={"Authorization": "Bearer sk-header"}).send_items()
    expected = f"{server.url}/v1?key= failed: HTTP 401: Bad: [redacted], [redacted] or [redacted]."
    assert expected in str(error.value)


@pytest.mark.parametrize("is_interrupt", [False, True])
def test_requests_in_progress_complete_when_run_stops(is_interrupt):
    def create_response(payload):
        if payload["index"] == 2:
            while len(server.payloads) < 3:
                time.sleep(0.005)
            if not is_interrupt:
                return create_error(401, "Expired")
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        while not client._stop_event.is_set():
            time.sleep(0.005)
        return {}

    with serve_responses(create_response) as server:
        client = RecordingClient(server.url, concurrency=3, timeout=30)
        with pytest.raises(KeyboardInterrupt if is_interrupt else AfriSentiError):
            client.send_items(20)
    assert sorted(client.results) == ([0, 1, 2] if is_interrupt else [0, 1])
    assert len(server.payloads) == 3


def test_client_runs_inside_event_loop_as_in_notebook():
    async def run_cell():
        client.send_items(2)

    with serve_responses(lambda payload: payload) as server:
        client = RecordingClient(server.url)
        asyncio.run(run_cell())
    assert client.results == {0: {"index": 0}, 1: {"index": 1}}
