"""A small random dataset in the layout of the official repository. It contains no real tweet."""

import hashlib
import random

from afrisenti_tasks.benchmark.annotators import ANNOTATOR_FILES
from afrisenti_tasks.benchmark.languages import LANGUAGES, SUBTASK_A, SUBTASK_C
from afrisenti_tasks.benchmark.lexicons import LEXICON_FILES

# Tweets per label. Files are sorted by label, as several official files are.
LABEL_COUNTS = {
    "train": {"positive": 40, "negative": 30, "neutral": 20},
    "dev": {"positive": 15, "negative": 12, "neutral": 9},
    "test": {"positive": 30, "negative": 18, "neutral": 12},
}


def generate_words(code):
    """Return six positive, six negative and six neutral words, and then 100 common words."""
    rng = random.Random(code)
    syllables = [c + v for c in rng.sample("bdfghjklmnprstwyz", 6) for v in "aeiou"]
    return ["".join(rng.choices(syllables, k=3)) for _ in range(118)]


def generate_rows(code, split):
    """Return (ID, tweet, label) rows. Each tweet has words that are specific to its label."""
    rng, words = random.Random(f"{code} {split}"), generate_words(code)
    counts = {} if (code in SUBTASK_C and split == "train") else LABEL_COUNTS[split]
    rows = []
    for label_index, (label, count) in enumerate(counts.items()):
        for _ in range(count):
            tweet = rng.sample(words[18:], rng.randint(3, 8))
            tweet += rng.sample(words[6 * label_index : 6 * label_index + 6], 2)
            rng.shuffle(tweet)
            document_id = f"{LANGUAGES[code].old_code}_{split}_{len(rows) + 1:05}"
            rows.append((document_id, " ".join(tweet), label))
    return rows


def generate_annotation(index, label):
    """Return three annotators' labels. One of them disagrees on two of every three tweets."""
    other_label = "neutral" if label == "positive" else "positive"
    return label.upper(), label.title(), [label, other_label, "indeterminate"][index % 3]


def write_dataset(directory, names):
    """Write the files `names` below `directory`, and return the SHA-256 of each by name."""
    tables = {}
    for code, language in LANGUAGES.items():
        for split in LABEL_COUNTS:
            id_file = f"Subtask{language.subtask}/{split}/{language.old_code}_{split}.tsv"
            tables[f"data/{code}/{split}.tsv"] = tables[id_file] = generate_rows(code, split)
    pooled_rows = [row for code in SUBTASK_A for row in tables[f"data/{code}/test.tsv"]]
    random.Random(0).shuffle(pooled_rows)
    tables["SubtaskB/test/multilingual_test.tsv"] = [
        (f"mul_test_{number:06}", *row[1:]) for number, row in enumerate(pooled_rows, start=1)
    ]
    texts = {
        name: "".join("\t".join(row) + "\n" for row in [("ID", "tweet", "label"), *rows])
        for name, rows in tables.items()
    }
    for code, files in LEXICON_FILES.items():
        # The official orm files also have a byte order mark, a title and CRLF line endings.
        words = generate_words(code)
        texts[files["positive"]] = "\ufeffPositive \r\n" + " \r\n".join(words[:6])
        texts[files["negative"]] = "\n".join(words[6:12]) + "\n\n"
    for code, name in ANNOTATOR_FILES.items():
        rows = [
            (tweet, *generate_annotation(i, label))
            for i, (_, tweet, label) in enumerate(tables[f"data/{code}/test.tsv"])
        ]
        header = ("text", "label_1", "label_2", "label_3")
        texts[name] = "".join(",".join(row) + "\n" for row in [header, *rows])
    checksums = {}
    for name in names:
        content = texts[name].encode()
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
        checksums[name] = hashlib.sha256(content).hexdigest()
    return checksums
