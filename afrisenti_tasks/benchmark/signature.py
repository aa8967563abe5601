"""The signature: a short `field:value|field:value` text that names the protocol behind a score."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from afrisenti_tasks.utils.credentials import remove_credentials

# A signature is published, so it shows the values of these generation settings only.
_PUBLIC_SETTINGS = (
    "do_sample", "frequency_penalty", "max_gen_toks", "min_p", "num_beams", "presence_penalty",
    "reasoning_effort", "repetition_penalty", "seed", "temperature", "top_k", "top_p", "until",
)  # fmt: skip
_PUBLIC_ENTRY = re.compile(rf"(?:{'|'.join(_PUBLIC_SETTINGS)})=[\w.+-]*|other#[0-9a-f]{{8}}|none")


class ShotSetting(NamedTuple):
    """The `shots` field of a signature. `source` is a track, or `file#<hash>` for other data."""

    shot_count: int
    source: str | None = None
    split: str | None = None
    seed: int | None = None

    def __str__(self) -> str:
        return (
            f"{self.shot_count},{self.source}/{self.split},seed={self.seed}"
            if self.shot_count
            else "0"
        )

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse the value `text` of a `shots` field. An empty value means no shots."""
        match = re.fullmatch(r"(\d+),([\w#]+)/(\w+),seed=(-?\d+)", text)
        return cls(int(match[1]), match[2], match[3], int(match[4])) if match else cls(0)


def compute_digest(value: object) -> str:
    """Return the SHA-256 of `value` as JSON."""
    return hashlib.sha256(json.dumps(value, default=repr).encode()).hexdigest()


def compute_short_hash(value: object) -> str:
    """Return the form of `compute_digest` that a signature shows."""
    return compute_digest(value)[:8]


def format_generation_settings(settings: Mapping[str, Any]) -> str:
    """Format the `gen` field: show known settings, omit credentials and hash the remainder."""
    values = dict(sorted(remove_credentials(settings).items()))
    values["until"] = compute_short_hash(values["until"]) if values.get("until") else "auto"
    entries = [f"{name}={value}" for name, value in sorted(values.items())]
    public_entries = list(filter(_PUBLIC_ENTRY.fullmatch, entries))
    other_entries = [entry for entry in entries if entry not in public_entries]
    if other_entries:
        public_entries.append(f"other#{compute_short_hash(other_entries)}")
    return ",".join(public_entries)


def format_signature(fields: Mapping[str, str]) -> str:
    """Join `fields` into a signature."""
    return "|".join(f"{name}:{value}" for name, value in fields.items())


def parse_signature(signature: str) -> dict[str, str]:
    """Split `signature` into its fields."""
    return dict(field.partition(":")[::2] for field in signature.split("|"))


def redact_signature(signature: str) -> str:
    """Return `signature` with only the public generation settings shown.

    Task versions 1 and 2 copied every `--gen_kwargs` value into the `gen` field, API keys included.
    """
    head, separator, generation = signature.partition("|gen:")
    entries = generation.split(",")
    if not separator or all(map(_PUBLIC_ENTRY.fullmatch, entries)):
        return signature
    settings = dict(entry.partition("=")[::2] for entry in entries)
    until = settings.pop("until", "auto")
    generation = format_generation_settings(settings).replace("until=auto", f"until={until[:8]}")
    return head + separator + generation
