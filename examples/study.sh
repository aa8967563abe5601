#!/usr/bin/env bash
# Compares two small language models over prompts, shots and seeds, and writes a report.
# Usage: examples/study.sh [OUTPUT_DIRECTORY [LM_EVAL_ARGUMENTS...]]
# Run it again to resume after an interruption.
set -euo pipefail
output_directory=${1:-runs/study}
shift || true

run_sweep() {
  afrisenti sweep --prompts default,definitions,bare --shots 0,6 --seeds 1,2,3 \
    --output "$output_directory" -- --model hf-fast --tasks afrisenti_hau,afrisenti_pcm --limit 30 "$@"
}
run_sweep --model_args pretrained=HuggingFaceTB/SmolLM2-135M-Instruct,dtype=float32 \
  --apply_chat_template "$@"
# Six shots can exceed this model's default limit of 512 tokens. T5 accepts longer inputs.
run_sweep --model_args pretrained=google/flan-t5-small,max_length=1024 "$@"

afrisenti compare "$output_directory/SmolLM2-135M-Instruct" "$output_directory/flan-t5-small"
afrisenti report "$output_directory" --force -o "$output_directory/report.html" \
  -o "$output_directory/table.tex" -o "$output_directory/figure.pdf"
