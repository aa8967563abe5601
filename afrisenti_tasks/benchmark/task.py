"""The task: what is asked. It comes from a task's YAML and its options."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from afrisenti_tasks.benchmark.documents import Document
from afrisenti_tasks.benchmark.languages import CUSTOM, MULTILINGUAL
from afrisenti_tasks.benchmark.prompts import PromptFactory
from afrisenti_tasks.benchmark.sampling import shuffle_stratified
from afrisenti_tasks.benchmark.signature import compute_short_hash


@dataclass(frozen=True, eq=False, repr=False)
class DataSource:
    """Labelled documents, and where they come from.

    Attributes:
        split: `train`, `dev`, `test`, or `custom` for a user's file.
        track: The official track if the documents are the official ones, and otherwise `custom`.
    """

    documents: list[Document]
    split: str = CUSTOM
    track: str = CUSTOM

    @cached_property
    def name(self) -> str:
        """The official track, or else a hash of the texts and their labels."""
        if self.track != CUSTOM:
            return self.track
        return f"file#{compute_short_hash([(d['tweet'], d['label']) for d in self.documents])}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Task:
    """A data source, a label set, a prompt and their names.

    Attributes:
        dataset: The name of the dataset in reports. It never reaches the prompt.
        language: An official track, the user's name for the language, or `custom`.
        labels: The label set, in the order of every stored list of label scores.
        source: The documents to score.
        load_shot_source: Loads the documents that shots are selected from.
        shots_from: See `RunIdentity`, as for `prompt_name` and `prompt_hash`.
        create_prompt: Returns the prompt for the tweets of a language.
        prompt_kind: The prompt's name in the signature: a built-in name, `file` or `yaml`.
        delimiters: Without a chat template, the text before each answer and the text after it.
    """

    dataset: str
    language: str
    labels: tuple[str, ...]
    source: DataSource
    load_shot_source: Callable[[], DataSource]
    shots_from: str | None
    create_prompt: PromptFactory
    prompt_kind: str
    prompt_name: str
    prompt_hash: str
    delimiters: tuple[str, str]

    @property
    def track(self) -> str:
        """The official track, or `custom` for all other data."""
        return self.source.track

    @property
    def split(self) -> str:
        """`test`, `dev`, or `custom` for a user's file."""
        return self.source.split

    @cached_property
    def documents(self) -> list[Document]:
        """The documents to score, in an order in which every prefix is a stratified sample."""
        return shuffle_stratified(self.source.documents)


def get_prompt_language(language: str) -> str | None:
    """Return `language`, or `None` if it is not a single language that a prompt can name."""
    return None if language in (MULTILINGUAL, CUSTOM) else language
