#!/usr/bin/env bash
# Usage: shared_task.sh [OUTPUT_DIRECTORY]
# Trains and scores the systems of docs/baselines.md, by default in runs/baselines.
# Run the script again to resume after an interruption.
set -euo pipefail
mkdir -p "${1:-runs/baselines}"
cd "${1:-runs/baselines}"

train_model() { # DIRECTORY OPTIONS...
  [ -d "models/$1" ] || afrisenti train --output "models/$1" --refit "${@:2}"
}
score_system() { # DIRECTORY TASKS MODEL_ARGS
  # All runs share one cache, so an ensemble reuses the scores of its members.
  [ -d "test/$1" ] || lm_eval --model afrisenti-classifier --tasks "$2" --model_args "$3" \
    --use_cache cache --log_samples --output_path "test/$1"
}
e5_languages=amh,arq,ary,pcm,por,swa

train_model n-grams --method ngram --languages all
train_model labse --method probe --languages all --text-form stripped
train_model e5 --method probe --languages $e5_languages --model intfloat/multilingual-e5-base

reference=pretrained=models/n-grams+models/labse
for language in ${e5_languages//,/ }; do
  reference+=,$language=models/n-grams+models/labse+models/e5
done
reference+=,orm=models/labse+models/e5+@lexicon,tir=models/labse

subtasks_ab=afrisenti_subtask_a,afrisenti_subtask_b
subtasks_abc=$subtasks_ab,afrisenti_subtask_c
e5_tasks=afrisenti_${e5_languages//,/,afrisenti_},afrisenti_orm
score_system n-grams $subtasks_ab "pretrained=models/n-grams,name=N-grams"
score_system labse $subtasks_abc "pretrained=models/labse,name=LaBSE probe"
score_system e5 "$e5_tasks" "pretrained=models/e5,name=E5 probe"
score_system no-lexicon afrisenti_orm "pretrained=models/labse+models/e5,name=No lexicon"
score_system reference $subtasks_abc "$reference,name=Reference system"
afrisenti report test --force -o test.md -o test.html -o test.csv
