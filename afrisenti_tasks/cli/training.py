"""The `train` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from afrisenti_tasks.benchmark.columns import parse_column_options
from afrisenti_tasks.cli.options import (
    LabelColumnOption,
    LabelMapOption,
    LabelsOption,
    TextColumnOption,
)
from afrisenti_tasks.training.config import (
    HOLDOUT_FRACTION,
    LORA_LEARNING_RATE,
    EncoderConfig,
    Method,
    OversampleField,
    TextForm,
    TrainingConfig,
    build_method_config,
    parse_training_languages,
)

app = typer.Typer()


def _create_encoder_option(help_text: str, default: object, minimum: int | None = None) -> Any:
    return typer.Option(
        help=help_text, show_default=str(default), min=minimum, rich_help_panel="Encoders"
    )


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
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Random seed.")] = 0,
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
        _create_encoder_option("Tweets per step and device.", EncoderConfig.batch_size, minimum=1),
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
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Replace a finished model, or an unfinished run with other settings."
        ),
    ] = False,
) -> None:
    """Train a classifier for --model afrisenti-classifier. Repeat the command to resume it."""
    from afrisenti_tasks.training.custom_data import build_custom_data_config
    from afrisenti_tasks.training.run import train_models

    method_config = build_method_config(
        method,
        model=model,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        max_length=max_length,
        frozen_layers=frozen_layers,
        adapt_to=adapt_to,
    )
    columns = parse_column_options(text_column, label_column, label_map, labels)
    config = TrainingConfig(
        languages=parse_training_languages(languages or []),
        method=method,
        oversample=oversample,
        limit=limit,
        seed=seed,
        custom=build_custom_data_config(train_file, dev_file, columns),
        text_form=text_form,
        refit=refit,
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
