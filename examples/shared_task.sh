#!/usr/bin/env bash
# Usage: shared_task.sh [OUTPUT_DIRECTORY] [ab | c]
# Trains and scores the systems of docs/baselines.md, by default in runs/baselines and for all
# three subtasks. Run the script again to resume after an interruption.
set -euo pipefail
subtasks=${2:-abc}
if [[ ! $subtasks =~ ^(ab|c|abc)$ ]]; then
  echo "Expected the subtasks ab or c, got $subtasks." >&2
  exit 1
fi
mkdir -p "${1:-runs/baselines}"
cd "${1:-runs/baselines}"

train_model() { # DIRECTORY OPTIONS...
  [ -d "models/$1" ] || afrisenti train --output "models/$1" "${@:2}"
}
train_adapter() { # LANGUAGE TEXT OPTIONS...
  [ -d "adapters/$1" ] || afrisenti adapt "${@:2}" --output "adapters/$1" \
    --model FacebookAI/xlm-roberta-base --epochs 1
}
score_system() { # DIRECTORY TASKS MODEL_ARGS
  # All runs share one cache, so an ensemble reuses the scores of its members.
  [ -d "test/$1" ] || lm_eval --model afrisenti-classifier --tasks "$2" --model_args "$3" \
    --use_cache cache --log_samples --output_path "test/$1"
}
download_news() { # LANGUAGE
  # The training articles of MasakhaNEWS (Adelani et al. 2023), one per line.
  local url=https://raw.githubusercontent.com/masakhane-io/masakhane-news
  url+=/819be052e79e0a600e0ed4a7356594681cb5c4f3/data/$1/train.tsv
  [ -s "news-$1.txt" ] || python -X utf8 -c 'import sys, pandas
articles = pandas.read_csv(sys.argv[1], sep="\t")["text"].dropna()
print("\n".join(" ".join(article.split()) for article in articles))' "$url" >"news-$1.txt"
}

run_subtasks_ab() {
  local tasks=afrisenti_subtask_a,afrisenti_subtask_b e5_languages=amh,arq,ary,pcm,por,swa
  train_model n-grams --method ngram --refit --languages all
  train_model labse --method probe --refit --languages all --text-form stripped
  train_model e5 --method probe --refit --languages $e5_languages \
    --model intfloat/multilingual-e5-base

  local reference=pretrained=models/n-grams+models/labse
  for language in ${e5_languages//,/ }; do
    reference+=,$language=models/n-grams+models/labse+models/e5
  done
  score_system n-grams $tasks "pretrained=models/n-grams,name=N-grams"
  score_system labse $tasks,afrisenti_subtask_c "pretrained=models/labse,name=LaBSE probe"
  score_system e5 "afrisenti_${e5_languages//,/,afrisenti_}" "pretrained=models/e5,name=E5 probe"
  score_system reference $tasks "$reference,name=Reference system"
}

run_subtask_c() {
  local tasks=afrisenti_subtask_c
  download_news orm
  download_news tir
  train_model e5-large --method probe --model intfloat/multilingual-e5-large-instruct \
    --prefix $'Instruct: Classify the sentiment of the tweet\nQuery: ' \
    --languages amh,arq,hau,por --text-form original --limit 800 --dev-languages orm,tir

  train_adapter amh amh --limit 1200
  train_adapter hau hau --limit 1200
  train_adapter orm news-orm.txt --limit 1000 --batch-size 4
  train_adapter tir news-tir.txt --limit 1000 --batch-size 4
  train_model task-adapter --method lora --language-adapter adapters/@lang \
    --languages amh,hau --text-form original --limit 1000 --epochs 2

  score_system reference-c $tasks "pretrained=models/e5-large,name=Reference system for C"
  score_system task-adapter $tasks "pretrained=models/task-adapter,name=Task adapter alone"
  score_system language-adapters $tasks \
    "pretrained=models/task-adapter,language_adapter=adapters/@lang,name=With language adapters"
  afrisenti compare test/language-adapters test/task-adapter
}

[[ $subtasks != ab* ]] || run_subtasks_ab
[[ $subtasks != *c ]] || run_subtask_c
afrisenti report test --force -o test.md -o test.html -o test.csv
