"""The organisers' Oromo and Tigrinya sentiment lexicons.

The hau, ibo and yor lexicons were derived from labelled tweets and may leak test labels, so they
are never read.
"""

from afrisenti_tasks.benchmark.files import read_official_file

LEXICON_FILES = {
    language: {
        "negative": f"sentiment_lexicon/{prefix}_lexicon_neg.txt",
        "positive": f"sentiment_lexicon/{prefix}_lexicon_pos.txt",
    }
    for language, prefix in {"orm": "om/oro", "tir": "ti/tig"}.items()
}


def load_lexicon(language: str) -> dict[str, set[str]]:
    """Return the negative and the positive entries of `language`, a key of `LEXICON_FILES`."""
    lexicon = {}
    for label, name in LEXICON_FILES[language].items():
        lines = read_official_file(name).removeprefix("\ufeff").lower().splitlines()
        lexicon[label] = {line.strip() for line in lines} - {"", label}  # `label` is a title line
    return lexicon
