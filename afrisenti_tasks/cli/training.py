"""The `train` and `adapt` commands."""

from pathlib import Path
from typing import Annotated, Any

import typer

from afrisenti_tasks.benchmark.columns import parse_column_options
from afrisenti_tasks.benchmark.languages import CUSTOM
from afrisenti_tasks.cli.options import (
    LabelColumnOption,
    LabelMapOption,
    LabelsOption,
    TextColumnOption,
)
from afrisenti_tasks.training.config import (
    HOLDOUT_FRACTION,
    LORA_BATCH_SIZE,
    LORA_LEARNING_RATE,
    AdaptationConfig,
    EncoderConfig,
    Method,
    OversampleField,
    TextForm,
    TrainingConfig,
    build_method_config,
    parse_languages,
    parse_training_languages,
)

app = typer.Typer()


def _create_encoder_option(help_text: str, default: object, minimum: int | None = None) -> Any:
    return typer.Option(
        help=help_text, show_default=str(default), min=minimum, rich_help_panel="Encoders"
    )


_SeedOption = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Random seed.")]
_ForceOption = Annotated[
    bool,
    typer.Option(
        "--force", help="Replace a finished model, or an unfinished run with other settings."
    ),
]


@app.command("adapt")
def run_adapt_command(
    text: Annotated[
        str,
        typer.Argument(
            help="UTF-8 file with one text per line, or a language code for its train and dev "
            "tweets."
        ),
    ],
    model: Annotated[
        str, typer.Option(help="Hub name or directory of an encoder with a masked-LM head.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="Adapter directory.")],
    limit: Annotated[
        int | None, typer.Option(min=1, help="Train on a random sample of this many sequences.")
    ] = None,
    epochs: Annotated[int, typer.Option(min=1, help="Number of epochs.")] = EncoderConfig.epochs,
    batch_size: Annotated[
        int, typer.Option(min=1, help="Sequences per step and device.")
    ] = LORA_BATCH_SIZE,
    learning_rate: Annotated[float, typer.Option(help="Peak learning rate.")] = LORA_LEARNING_RATE,
    max_length: Annotated[
        int, typer.Option(min=8, help="Number of tokens at which a line is split into sequences.")
    ] = EncoderConfig.max_length,
    seed: _SeedOption = 0,
    force: _ForceOption = False,
) -> None:
    """Train a language adapter on unlabelled text. Repeat the command to resume it."""
    from afrisenti_tasks.training.run import adapt_encoder
    from afrisenti_tasks.training.staging import is_main_process

    encoder = EncoderConfig(model, epochs, batch_size, learning_rate, max_length)
    config = AdaptationConfig(text, encoder, limit, seed)
    directory, token_count, loss = adapt_encoder(config, output, force)
    if is_main_process():
        typer.echo(f"Wrote {directory}: {token_count:,} tokens, masked-LM loss {loss:.2f}")


@app.command("train")
def run_train_command(
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", help="Model directory. With @lang in it, one model per language."
        ),
    ],
    languages: Annotated[
        list[str] | None,
        typer.Option(help="Official training languages, such as arq,ary, or 'all' for all 12."),
    ] = None,
    train_file: Annotated[
        Path | None,
        typer.Option(help="Labelled file to train on, alone or together with --languages."),
    ] = None,
    dev_file: Annotated[
        Path | None,
        typer.Option(
            help="Labelled file on which the epoch or the regularization strength is selected.",
            show_default=f"{HOLDOUT_FRACTION:.0%} of --train-file",
        ),
    ] = None,
    dev_languages: Annotated[
        list[str] | None,
        typer.Option(
            help="Select the epoch, or a probe's layer and source languages, on the dev sets of "
            "these languages, such as orm,tir.",
            show_default="the training languages",
        ),
    ] = None,
    labels: LabelsOption = None,
    text_column: TextColumnOption = None,
    label_column: LabelColumnOption = None,
    label_map: LabelMapOption = None,
    method: Annotated[
        Method,
        typer.Option(
            help="Full fine-tuning, a LoRA adapter, a linear probe of a frozen encoder, or "
            "character n-grams."
        ),
    ] = "full",
    text_form: Annotated[
        TextForm,
        typer.Option(
            help="Use hau, ibo and yor tweets as they are, stripped like their test sets, or both."
        ),
    ] = "both",
    refit: Annotated[
        bool,
        typer.Option(
            "--refit", help="After selection, fit a probe or n-grams again on train and dev."
        ),
    ] = False,
    oversample: Annotated[
        OversampleField | None,
        typer.Option(help="Repeat tweets until all labels or all languages have equal counts."),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(min=10, help="Maximum number of train and of dev tweets per language."),
    ] = None,
    seed: _SeedOption = 0,
    model: Annotated[
        str | None,
        _create_encoder_option("Hub name or directory of the encoder.", EncoderConfig.model),
    ] = None,
    epochs: Annotated[
        int | None,
        _create_encoder_option(
            "Number of epochs. The best on dev is saved.", EncoderConfig.epochs, minimum=1
        ),
    ] = None,
    batch_size: Annotated[
        int | None,
        _create_encoder_option(
            "Tweets per step and device.",
            f"{EncoderConfig.batch_size}; {LORA_BATCH_SIZE} for lora",
            minimum=1,
        ),
    ] = None,
    learning_rate: Annotated[
        float | None,
        _create_encoder_option(
            "Peak learning rate.", f"{EncoderConfig.learning_rate}; {LORA_LEARNING_RATE} for lora"
        ),
    ] = None,
    max_length: Annotated[
        int | None,
        _create_encoder_option(
            "Number of tokens at which a tweet is truncated.", EncoderConfig.max_length, minimum=8
        ),
    ] = None,
    frozen_layers: Annotated[
        int | None,
        _create_encoder_option(
            "Number of lower layers to freeze.", EncoderConfig.frozen_layers, minimum=0
        ),
    ] = None,
    adapt_to: Annotated[
        str | None,
        _create_encoder_option(
            "Language code or text file for masked-LM training before the task.", "none"
        ),
    ] = None,
    language_adapter: Annotated[
        str | None,
        _create_encoder_option(
            "Directory of the frozen language adapter below a lora adapter. With @lang in it, "
            "each tweet uses that of its language.",
            "none",
        ),
    ] = None,
    prefix: Annotated[
        str | None,
        _create_encoder_option("Text before each tweet of a probe, such as 'query: '.", "none"),
    ] = None,
    force: _ForceOption = False,
) -> None:
    """Train a classifier for --model afrisenti-classifier. Repeat the command to resume it."""
    from afrisenti_tasks.classifiers.language_adapter import LanguageAdapter
    from afrisenti_tasks.training.custom_data import build_custom_data_config
    from afrisenti_tasks.training.run import train_models

    training_languages = parse_training_languages(languages or [])
    if language_adapter and method == "lora" and not model:
        track = (*training_languages, CUSTOM)[0]
        model = LanguageAdapter.from_pattern(language_adapter, track).encoder_name
    method_config = build_method_config(
        method,
        model=model,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        max_length=max_length,
        frozen_layers=frozen_layers,
        adapt_to=adapt_to,
        language_adapter=language_adapter,
        prefix=prefix,
    )
    columns = parse_column_options(text_column, label_column, label_map, labels)
    config = TrainingConfig(
        languages=training_languages,
        method=method,
        oversample=oversample,
        limit=limit,
        seed=seed,
        custom=build_custom_data_config(train_file, dev_file, columns),
        text_form=text_form,
        refit=refit,
        dev_languages=parse_languages(dev_languages or []),
        **method_config,
    )
    for directory, result in train_models(config, output, force):
        typer.echo(
            f"Wrote {directory}: {result.chosen}, dev weighted F1 {result.dev_weighted_f1:.4f} "
            f"({result.train_tweets:,} train and {result.dev_tweets:,} dev tweets)"
            + (", then refitted on train and dev" if refit else "")
        )
        if result.dev_weighted_f1 <= result.dev_constant_weighted_f1:
            typer.echo("That is no better than always predicting the most frequent label.")
            if config.encoder:
                typer.echo("Try more --epochs, --frozen-layers, or another --learning-rate.")
