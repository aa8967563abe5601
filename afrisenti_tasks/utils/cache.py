"""A table in lm-eval's `--use_cache` file in which every key includes the model's identity."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from afrisenti_tasks.errors import AfriSentiError

_LOCK_TIMEOUT_SECONDS = 60


class ResultStore:
    """A table of JSON values in an SQLite file. Each write is committed before it returns.

    lm-eval's `SqliteDict` passes each query to another thread, which costs more time per request
    than a GPU needs to answer it. The other tables in the file at `path` are not changed.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._written_keys: set[str] = set()
        # An API backend writes from the thread of its event loop.
        self._connection = sqlite3.connect(
            path, _LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._execute("PRAGMA journal_mode = PERSIST")
        self._execute("PRAGMA synchronous = OFF")
        self._execute(
            "CREATE TABLE IF NOT EXISTS afrisenti (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID"
        )

    def read_value(self, key: str) -> Any:
        """Return the value of `key`, or `None`."""
        rows = self._execute("SELECT value FROM afrisenti WHERE key = ?", key)
        return next((json.loads(value) for (value,) in rows), None)

    def write_value(self, key: str, value: Any) -> None:
        """Store `value` under `key`, unless this object has already written that key."""
        if key not in self._written_keys:
            text = json.dumps(value, default=lambda scalar: scalar.item())  # NumPy and torch
            self._execute("REPLACE INTO afrisenti VALUES (?, ?)", key, text)
            self._written_keys.add(key)

    def _execute(self, statement: str, *parameters: str) -> list[Any]:
        try:
            return self._connection.execute(statement, parameters).fetchall()
        except sqlite3.Error as error:
            raise AfriSentiError(
                f"Cannot use the --use_cache file {self._path}: {error}."
            ) from None

    def close(self) -> None:
        self._connection.close()


@dataclass(frozen=True)
class ModelCache:
    """The cached results of one model, and a backend's `cache_hook` during a task's requests.

    Nothing is read or written without a `store` (`--use_cache`) or without a `model_id`.
    """

    store: ResultStore | None = None
    model_id: str | None = None

    def get_result(self, request_type: str, arguments: Iterable[Any]) -> Any:
        """Return the result cached for `request_type` and `arguments`, or `None`."""
        if self.store is None or self.model_id is None:
            return None
        return self.store.read_value(self._compute_key(request_type, arguments))

    def add_partial(self, request_type: str, arguments: Iterable[Any], result: Any) -> None:
        """Cache `result` for `request_type` and `arguments`. lm-eval's backends call this name."""
        if self.store is not None and self.model_id is not None:
            self.store.write_value(self._compute_key(request_type, arguments), result)

    def _compute_key(self, request_type: str, arguments: Iterable[Any]) -> str:
        key = json.dumps(["afrisenti", self.model_id, request_type, *arguments], sort_keys=True)
        return hashlib.sha256(key.encode()).hexdigest()
