"""The `render` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from afrisenti_tasks.cli.results import ForceOption
from afrisenti_tasks.errors import AfriSentiError
from afrisenti_tasks.training.config import parse_training_languages
from afrisenti_tasks.utils.paths import expand_user_path

app = typer.Typer()


@app.command("render")
def run_render_command(
    languages: Annotated[str, typer.Option(help="Codes such as hau,yor, or 'all' for all 12.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .jsonl file to write.")],
    prompt: Annotated[str, typer.Option(help="Name or path of the prompt.")] = "default",
    chat: Annotated[bool, typer.Option("--chat", help="Write messages, not plain text.")] = False,
    force: ForceOption = False,
) -> None:
    """Write the training split as prompts and completions, for fine-tuning an LLM with TRL."""
    from afrisenti_tasks.experiments.render import render_examples
    from afrisenti_tasks.utils.output import write_files

    if output.suffix != ".jsonl":
        raise AfriSentiError(f"--output must end in .jsonl, got {output}.")
    examples = render_examples(parse_training_languages([languages]), prompt, chat)
    lines = [json.dumps(example, ensure_ascii=False) + "\n" for example in examples]
    write_files({expand_user_path(output): "".join(lines)}, force)
    print(f"Wrote {len(lines):,} examples to {output}.")
