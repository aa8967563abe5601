# NollySenti (Shode et al. 2023, CC BY 4.0): reviews of Nollywood films, labelled by sentiment.
class: !function afrisenti_tasks.LikelihoodTask
afrisenti_dataset: NollySenti
dataset_path: csv
test_split: test
validation_split: dev
fewshot_split: train
description: "Classify the sentiment of the {{language_name}} film review as {{labels}}. Answer with one word."
doc_to_target: sentiment
doc_to_choice: [negative, positive]
