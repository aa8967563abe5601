"""The configuration of the transformers Trainer: seeded, length-grouped and resumable."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import Trainer, TrainerCallback, TrainingArguments

from afrisenti_tasks.classifiers.loading import LoadingOptions
from afrisenti_tasks.training.config import EncoderConfig
from afrisenti_tasks.utils.hardware import CPU_HAS_BFLOAT16, raise_malloc_threshold
from afrisenti_tasks.utils.output import stage_output

_CPU_SAVE_STEPS, _ACCELERATOR_SAVE_STEPS = 100, 2000
FLOAT32_OPTIONS = LoadingOptions(dtype="float32")  # mixed precision keeps float32 weights


class _PeriodicSaveCallback(TrainerCallback):
    """Saves checkpoints within an epoch, which takes hours on a CPU with all languages."""

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        save_steps = _CPU_SAVE_STEPS if args.use_cpu else _ACCELERATOR_SAVE_STEPS
        # Resuming from the last step of an epoch would skip that epoch's evaluation.
        control.should_save |= state.global_step % save_steps == 0 and state.epoch % 1 != 0


class _EpochOrderCallback(TrainerCallback):
    """Makes a resumed epoch continue in the order in which it started.

    The length-grouped sampler draws the order from torch's global generator before the Trainer
    restores that generator. A resumed epoch would otherwise repeat some tweets and skip others.
    """

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        filename = f"rng-epoch-{int(state.epoch or 0)}-process-{args.process_index}.safetensors"
        path = Path(args.output_dir, filename)
        if path.exists():
            torch.set_rng_state(load_file(path)["state"])
        else:
            with stage_output(path) as staging_path:
                save_file({"state": torch.get_rng_state()}, staging_path)


def run_trainer(
    checkpoint_directory: Path, config: EncoderConfig, seed: int, **trainer_options: Any
) -> Any:
    """Train a model from the latest checkpoint in `checkpoint_directory`, and return the Trainer.

    With an `eval_dataset`, the model ends with the weights of the epoch of highest `weighted_f1`.
    """
    raise_malloc_threshold()
    use_cpu, use_cuda = not torch.accelerator.is_available(), torch.cuda.is_available()
    has_dev = "eval_dataset" in trainer_options
    arguments = TrainingArguments(
        str(checkpoint_directory),
        num_train_epochs=config.epochs,
        per_device_train_batch_size=config.batch_size,
        per_device_eval_batch_size=config.batch_size,
        learning_rate=config.learning_rate,
        warmup_steps=0.1,  # a fraction of all steps
        train_sampling_strategy="group_by_length",
        use_cpu=use_cpu,
        bf16=CPU_HAS_BFLOAT16 if use_cpu else use_cuda and torch.cuda.is_bf16_supported(False),
        dataloader_pin_memory=use_cuda,
        seed=seed,
        eval_strategy="epoch" if has_dev else "no",
        save_strategy="epoch",
        save_total_limit=2,
        load_best_model_at_end=has_dev,
        metric_for_best_model="weighted_f1" if has_dev else None,
        label_names=["labels"],
        remove_unused_columns=False,
        logging_strategy="epoch",
        disable_tqdm=False,
        report_to="none",
    )
    callbacks = [_PeriodicSaveCallback(), _EpochOrderCallback()]
    trainer = Trainer(args=arguments, callbacks=callbacks, **trainer_options)
    trainer.train(resume_from_checkpoint=_find_latest_checkpoint(checkpoint_directory))
    return trainer


def save_model(model: Any, directory: Path) -> None:
    """Save a transformers or PEFT model. `Trainer.save_model` would add a pickle file."""
    model.save_pretrained(directory)
    (directory / "README.md").unlink(missing_ok=True)  # PEFT's empty model card


def _find_latest_checkpoint(directory: Path) -> str | None:
    # The Trainer writes its state last, so a checkpoint without it is incomplete.
    state_paths = directory.glob("checkpoint-*/trainer_state.json")
    checkpoints = [path.parent for path in state_paths if path.stat().st_size]
    latest = max(checkpoints, key=lambda path: int(path.name.split("-")[1]), default=None)
    return str(latest) if latest else None
