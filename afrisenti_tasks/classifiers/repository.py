"""The location of a checkpoint's files."""

from pathlib import Path
from typing import NamedTuple

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.fingerprints import compute_files_fingerprint

CONFIG_FILE = "config.json"
ADAPTER_CONFIG_FILE = "adapter_config.json"


class Repository(NamedTuple):
    """A local directory, or a Hub repository at one revision."""

    name: str
    revision: str = "main"

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_dir()

    def find_file(self, filename: str) -> Path | None:
        """Return the local path of `filename` if it exists. A file on the Hub is downloaded."""
        if self.is_local:
            return path if (path := Path(self.name, filename)).is_file() else None
        from transformers.utils.hub import cached_file  # slow to import

        cached_path = cached_file(
            self.name,
            filename,
            revision=self.revision,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )
        return Path(cached_path) if cached_path else None

    def compute_fingerprint(self) -> str:
        """Return a digest of the content of the directory, or the Hub commit."""
        if self.is_local:
            return compute_files_fingerprint([Path(self.name)])
        if path := self.find_file(CONFIG_FILE) or self.find_file(ADAPTER_CONFIG_FILE):
            return path.parent.name
        raise AfriSentiError(f"Cannot load {self.name}: its {CONFIG_FILE} is unavailable.")
