"""Scores a small model from Python, on the model-written sample beside this file.

For the benchmark itself, use tasks=["afrisenti_all"] and leave out `metadata`.
"""

from pathlib import Path

import lm_eval

from afrisenti_tasks import score_run

results = lm_eval.simple_evaluate(
    model="hf-fast",
    model_args={"pretrained": "HuggingFaceTB/SmolLM2-135M-Instruct", "dtype": "float32"},
    device="cuda:0",  # falls back to the CPU if there is no CUDA device
    tasks=["afrisenti_custom"],
    apply_chat_template=True,
    metadata={"afrisenti_file": str(Path(__file__).with_name("sample.tsv"))},
)
scores = score_run(results).languages["custom"]
print(f"weighted F1: {scores.weighted_f1:.3f} +/- {scores.weighted_f1_stderr:.3f}")
print(scores.signature)
