"""A concurrent HTTP client for model APIs, with retries and a count of the tokens used."""

import asyncio
import json
import logging
import os
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self, TypeVar

import aiohttp
import msgspec
from requests.utils import get_environ_proxies, select_proxy
from tqdm import tqdm
from yarl import URL

from afrisenti_tasks.backends.api.failures import (
    APIError,
    RateLimitError,
    TransientError,
    classify_failure,
)
from afrisenti_tasks.backends.api.keys import is_loopback
from afrisenti_tasks.backends.api.responses import TokenUsage
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.credentials import remove_credentials

logger = logging.getLogger("lm_eval.afrisenti")

Payload = dict[str, Any]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

INITIAL_RETRY_DELAY_SECONDS = 1.0
MAX_BACKOFF_SECONDS = 30.0
MAX_RETRY_AFTER_SECONDS = 900.0
MIN_RATE_LIMIT_ATTEMPTS = 10  # with exponential backoff, longer than a per-minute quota window
_MAX_MESSAGE_LENGTH = 400
_MIN_SECRET_LENGTH = 4


class HTTPResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: Any  # decoded JSON, or text


@dataclass(frozen=True)
class ClientConfig:
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    concurrency: int = 1
    max_attempts: int = 3
    timeout: float = 300  # of one attempt, in seconds
    verify_certificate: bool = True
    ca_cert_path: str | None = None
    extra_body: Payload = field(default_factory=dict)

    @classmethod
    def from_backend(cls, backend: Any, headers: Mapping[str, str], **settings: Any) -> Self:
        """Return the settings of `backend`, an lm-eval `TemplateAPI`."""
        return cls(
            url=backend.base_url or "",
            headers=headers,
            max_attempts=backend.max_retries,
            timeout=backend.timeout,
            verify_certificate=backend.verify_certificate,
            ca_cert_path=backend.ca_cert_path or os.environ.get("REQUESTS_CA_BUNDLE"),
            **settings,
        )


class _StoppedError(Exception):
    """The run is ending, so a request was not sent."""


class APIClient:
    """Sends requests to one server, whose responses must all name one model."""

    def __init__(self, config: ClientConfig) -> None:
        self.config = config
        self.usage = TokenUsage()
        self.served_model: str | None = None
        self._resume_time = 0.0

    def process_items(
        self,
        process_item: Callable[[_Item], Awaitable[None]],
        items: Sequence[_Item],
        serial_count: int = 0,
    ) -> None:
        """Await `process_item` for each of `items`: `serial_count` alone, the rest concurrently."""
        self.run(partial(self._run_workers, process_item, items, serial_count))

    def run(self, send_requests: Callable[[], Awaitable[None]]) -> None:
        """Await `send_requests`, which calls `post`.

        After a failure or a keyboard interrupt no new request is sent, but requests in progress
        complete, so that responses that were paid for reach the cache.
        """
        self._stop_event = asyncio.Event()
        # The loop has its own thread: a notebook already runs one in the main thread.
        loop = asyncio.new_event_loop()

        async def run_session() -> None:
            async with self._create_session() as self._session:
                await send_requests()

        def run_loop() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(run_session())

        def cancel_tasks() -> None:
            for task in asyncio.all_tasks(loop):
                task.cancel()

        with ThreadPoolExecutor(max_workers=1) as executor:
            future = executor.submit(run_loop)
            try:
                future.result()
            except APIError as error:
                server = remove_credentials(self.config.url) or "the API"
                message = f"{self.sanitize_message(str(error))}. {error.hint}"
                raise AfriSentiError(f"Request to {server} failed: {message}") from None
            except KeyboardInterrupt:
                with suppress(RuntimeError):  # the loop may have closed already
                    loop.call_soon_threadsafe(self._stop_event.set)
                    logger.warning("Waiting for requests in progress. Ctrl-C again cancels them.")
                    try:
                        future.exception()
                    finally:
                        loop.call_soon_threadsafe(cancel_tasks)
                raise

    async def post(
        self, payload: Payload, parse_body: Callable[[Any], _Result], url: str | None = None
    ) -> _Result:
        """Send `payload`, and retry transient failures, which `parse_body` may also raise."""
        attempt_count, failure_count, answered_count = 0, 0, self.usage.requests
        while True:
            attempt_count += 1
            await self._wait_until(self._resume_time)
            try:
                response = await self.send_payload(payload, url or self.config.url)
                return self._parse_response(response, parse_body)
            except TransientError as error:
                is_rate_limit = isinstance(error, RateLimitError)
                if is_rate_limit and self.usage.requests > answered_count:
                    failure_count = 0  # other requests succeed, so the quota is being renewed
                failure_count, answered_count = failure_count + 1, self.usage.requests
                delay = self._compute_retry_delay(error, failure_count, attempt_count)
            if is_rate_limit:
                self._resume_time = max(self._resume_time, time.monotonic() + delay)
            await self._wait_until(time.monotonic() + delay)

    async def send_payload(self, payload: Payload, url: str) -> HTTPResponse:
        """Send `payload` once and return the response, whatever its status."""
        # On a redirect to another host, aiohttp removes only the Authorization header.
        is_safe = not any("key" in name.lower() for name in self.config.headers)
        try:
            async with self._session.post(url, json=payload, allow_redirects=is_safe) as response:
                text = await response.text("utf-8", errors="replace")
        except TimeoutError:
            raise TransientError(f"no response within timeout={self.config.timeout} s") from None
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            raise APIError("base_url must be an http:// or https:// URL") from None
        except aiohttp.ClientError as error:
            raise TransientError(str(error) or type(error).__name__) from None
        try:
            body = json.loads(text)
        except ValueError:
            body = text
        if isinstance(body, list) and len(body) == 1:  # a batch of one prompt
            body = body[0]
        return HTTPResponse(response.status, response.headers, body)

    def sanitize_message(self, message: str) -> str:
        """Return `message` as one short line without credentials, which servers may echo."""
        url = URL(self.config.url)
        secrets = [value.rpartition(" ")[2] for value in self.config.headers.values()]
        for secret in [*secrets, url.password or "", *url.query.values()]:
            if len(secret) >= _MIN_SECRET_LENGTH:
                message = message.replace(secret, "[redacted]")
        return " ".join(message.split())[:_MAX_MESSAGE_LENGTH].rstrip(".")

    def _parse_response(
        self, response: HTTPResponse, parse_body: Callable[[Any], _Result]
    ) -> _Result:
        if error := classify_failure(*response):
            raise error
        if model := str(response.body.get("model") or ""):
            self.served_model = self.served_model or model
            if model != self.served_model:
                raise AfriSentiError(
                    f"The server's model changed from {self.served_model!r} to {model!r} during "
                    "the run. Run the command again to score the new model."
                )
        try:
            self.usage.add_response(response.body)
            return parse_body(response.body)
        except msgspec.ValidationError as validation_error:
            raise TransientError(f"malformed response: {validation_error}") from None

    def _compute_retry_delay(
        self, error: TransientError, failure_count: int, attempt_count: int
    ) -> float:
        """Return the seconds to wait after `error`, or raise `APIError` if no attempt remains."""
        max_attempts = self.config.max_attempts
        if isinstance(error, RateLimitError):
            max_attempts = max(max_attempts, MIN_RATE_LIMIT_ATTEMPTS)
        if failure_count >= max_attempts:
            raise APIError(f"{error} (attempts: {attempt_count})")
        delay = error.retry_after
        if delay is None:
            delay = min(INITIAL_RETRY_DELAY_SECONDS * 2 ** (failure_count - 1), MAX_BACKOFF_SECONDS)
        if delay > MAX_RETRY_AFTER_SECONDS:
            raise APIError(f"Retry-After is {delay:,.0f} s, which is too long to wait. {error}")
        logger.info("Retrying in %.1f s after: %s", delay, self.sanitize_message(str(error)))
        return delay

    async def _wait_until(self, deadline: float) -> None:
        """Wait until the monotonic clock reaches `deadline`, unless the run stops first."""
        if (delay := deadline - time.monotonic()) > 0:
            stop_task = asyncio.ensure_future(self._stop_event.wait())
            await asyncio.wait([stop_task], timeout=delay)
            stop_task.cancel()
        if self._stop_event.is_set():
            raise _StoppedError

    async def _run_workers(
        self,
        process_item: Callable[[_Item], Awaitable[None]],
        items: Sequence[_Item],
        serial_count: int,
    ) -> None:
        errors: list[Exception] = []

        async def consume_items(iterator: Iterator[_Item]) -> None:
            try:
                for item in iterator:
                    await process_item(item)
                    progress_bar.update()
            except _StoppedError:
                pass
            except Exception as error:
                errors.append(error)
                self._stop_event.set()

        iterator = iter(items)
        with tqdm(total=len(items), desc="Requesting API") as progress_bar:
            await consume_items(islice(iterator, serial_count))
            worker_count = min(self.config.concurrency, len(items))
            await asyncio.gather(*(consume_items(iterator) for _ in range(worker_count)))
        if errors:
            raise errors[0]

    def _create_session(self) -> aiohttp.ClientSession:
        config = self.config
        tls: ssl.SSLContext | bool = bool(config.verify_certificate)
        if tls and config.ca_cert_path:
            tls = ssl.create_default_context(cafile=config.ca_cert_path)
        headers = dict(config.headers)
        if URL(config.url).user:
            headers.pop("Authorization", None)  # aiohttp rejects two sets of credentials
        # `trust_env=True` would read the environment and ~/.netrc for every request.
        proxies = {} if is_loopback(URL(config.url)) else get_environ_proxies(config.url)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=config.concurrency, ssl=tls),
            headers=headers,
            timeout=aiohttp.ClientTimeout(total=config.timeout),
            proxy=select_proxy(config.url, proxies),
        )
