"""The 14 languages and the tracks of SemEval-2023 Task 12."""

from pathlib import Path
from typing import NamedTuple

from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.utils.paths import expand_user_path


class Language(NamedTuple):
    """`old_code` is the code in the shared task's IDs. Subtask C has no training data."""

    name: str
    old_code: str
    subtask: str = "A"


LANGUAGES = {
    "amh": Language("Amharic", "am"),
    "arq": Language("Algerian Arabic", "dz"),
    "ary": Language("Moroccan Arabic", "ma"),
    "hau": Language("Hausa", "ha"),
    "ibo": Language("Igbo", "ig"),
    "kin": Language("Kinyarwanda", "kr"),
    "pcm": Language("Nigerian Pidgin", "pcm"),
    "por": Language("Mozambican Portuguese", "pt"),
    "swa": Language("Swahili", "sw"),
    "tso": Language("Xitsonga", "ts"),
    "twi": Language("Twi", "twi"),
    "yor": Language("Yoruba", "yo"),
    "orm": Language("Oromo", "or", subtask="C"),
    "tir": Language("Tigrinya", "tg", subtask="C"),
}
SUBTASK_A = tuple(code for code, language in LANGUAGES.items() if language.subtask == "A")
SUBTASK_C = tuple(code for code, language in LANGUAGES.items() if language.subtask == "C")

# A track is a dataset with one score: a language, Subtask B's pooled tweets or a custom file.
MULTILINGUAL = "multilingual"
CUSTOM = "custom"
# In a path, this stands for the track. `lm_eval` would parse braces as JSON.
LANGUAGE_PLACEHOLDER = "@lang"
OFFICIAL_TRACKS = (*LANGUAGES, MULTILINGUAL)
TRACKS = (*OFFICIAL_TRACKS, CUSTOM)
TRACK_BY_CODE = {track: track for track in OFFICIAL_TRACKS} | {
    language.old_code: code for code, language in LANGUAGES.items()
}


def find_track(code: str) -> str | None:
    """Return the track of an ISO 639-3 code, a shared-task code or `multilingual`, in any case."""
    return TRACK_BY_CODE.get(code.strip().lower())


def resolve_track_path(pattern: str, track: str) -> Path:
    """Return `pattern` with `LANGUAGE_PLACEHOLDER` replaced by `track`, and `~` expanded."""
    return expand_user_path(pattern.replace(LANGUAGE_PLACEHOLDER, track))


def resolve_track(code: str) -> str:
    """Like `find_track`, but an unknown code is an error."""
    if track := find_track(str(code)):
        return track
    raise AfriSentiError(
        f"Unknown language {code!r}. Expected one of {', '.join(OFFICIAL_TRACKS)}."
    )
