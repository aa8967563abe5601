"""Trains a LoRA adapter with TRL on the output of `afrisenti render`, and scores dev as it trains.

docs/finetuning.md has the commands. The defaults suit one CPU core.
"""

import argparse
from pathlib import Path

import torch
from datasets import Dataset
from peft import LoraConfig
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM, TrainerCallback, set_seed
from trl import SFTConfig, SFTTrainer

from afrisenti_tasks import evaluate_model, score_run

BATCH_SIZE = 8


class AfriSentiCallback(TrainerCallback):
    """Calls `evaluate_model` with `options` before training and at every saved checkpoint."""

    def __init__(self, **options):
        self.options = options

    def on_save(self, args, state, control, model, processing_class, **_):
        name = f"checkpoint-{state.global_step}"
        run = evaluate_model(model, processing_class, name=name, **self.options)
        for language, scores in score_run(run, unseen=False).languages.items():
            print(f"{name} {language}: weighted F1 {scores.weighted_f1:.3f}", flush=True)

    on_train_begin = on_save


class CompletionTrainer(SFTTrainer):
    """Computes logits only where a completion is predicted. On a CPU, TRL computes them all."""

    def compute_loss(self, model, inputs, **_):
        labels = inputs["labels"][:, 1:]  # -100 in the prompt and the padding
        positions = (labels != -100).any(dim=0).nonzero().flatten()
        output = model(inputs["input_ids"], inputs["attention_mask"], logits_to_keep=positions)
        return cross_entropy(output.logits.flatten(0, 1), labels[:, positions].flatten())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_file", help="the output of afrisenti render")
    parser.add_argument("--output", type=Path, required=True, help="a new directory")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tasks", default="afrisenti_hau", help="separated by commas")
    parser.add_argument("--prompt", default="default", help="the --prompt of afrisenti render")
    parser.add_argument("--steps", type=int, default=160, help=f"steps of {BATCH_SIZE} examples")
    parser.add_argument("--save-steps", type=int, default=40, help="steps between evaluations")
    parser.add_argument("--limit", type=int, default=180, help="dev tweets per task")
    arguments = parser.parse_args()
    if arguments.output.exists():
        parser.error(f"--output must be a new directory, but {arguments.output} exists")

    set_seed(0)  # before the adapter is initialized
    dataset = Dataset.from_json(arguments.train_file)
    dataset = dataset.take(min(len(dataset), BATCH_SIZE * arguments.steps))  # a stratified sample
    callback = AfriSentiCallback(
        tasks=arguments.tasks.split(","),
        limit=arguments.limit,
        prompt=arguments.prompt,
        apply_chat_template=isinstance(dataset[0]["prompt"], list),
        output_directory=arguments.output / "dev",
    )
    config = SFTConfig(
        output_dir=arguments.output,
        max_steps=arguments.steps,
        save_steps=arguments.save_steps,
        per_device_train_batch_size=BATCH_SIZE,
        train_sampling_strategy="group_by_length",
        learning_rate=1e-3,
        warmup_steps=0.05,
        bf16=torch.cuda.is_available(),
        activation_checkpointing=False,
        report_to="none",
    )
    trainer = CompletionTrainer(
        AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32),
        config,
        train_dataset=dataset,
        peft_config=LoraConfig(r=16, lora_alpha=16, target_modules="all-linear"),
        callbacks=[callback],
    )
    trainer.train()


if __name__ == "__main__":
    main()
