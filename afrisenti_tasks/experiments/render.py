"""The training split under a task's prompt, in TRL's prompt-completion formats."""

from collections.abc import Iterator, Sequence
from typing import Any

from afrisenti_tasks.benchmark.data import load_split
from afrisenti_tasks.benchmark.languages import LANGUAGES
from afrisenti_tasks.benchmark.overlap import collect_fingerprints, compute_fingerprints
from afrisenti_tasks.benchmark.sampling import shuffle_stratified
from afrisenti_tasks.compat.registration import load_task_template
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.tasks.likelihood import LikelihoodTask


def render_examples(languages: Sequence[str], prompt: str, chat: bool) -> Iterator[dict[str, Any]]:
    """Yield the training tweets that have no near-duplicate in any language's dev or test split."""
    protocols = {}
    for code in languages:
        config = load_task_template(f"likelihood/{code}.yaml")
        task = LikelihoodTask(config | {"metadata": {"afrisenti_prompt": prompt}})
        protocols[code] = task.renderer.protocol
        if protocols[code].prompt.reasoning_token_limit:
            raise AfriSentiError(f"--prompt {prompt} asks for reasoning, which the data lacks.")
    splits = (load_split(code, split) for code in LANGUAGES for split in ("dev", "test"))
    scored_fingerprints = set().union(*map(collect_fingerprints, splits))
    for document in shuffle_stratified(d for code in protocols for d in load_split(code, "train")):
        if scored_fingerprints.isdisjoint(compute_fingerprints(document["tweet"])):
            protocol = protocols[document["language"]]
            (text,) = protocol.build_turns(document["tweet"])
            word = protocol.prompt.labels[document["label"]]
            if chat:
                messages = {"role": "user", "content": text}, {"role": "assistant", "content": word}
                yield {"prompt": messages[:1], "completion": messages[1:]}
            else:
                yield {"prompt": text, "completion": protocol.task.delimiters[0] + word}
