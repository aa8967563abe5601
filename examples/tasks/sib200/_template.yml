# SIB-200 (Adelani et al. 2024, CC BY-SA 4.0): sentences from FLORES-200, labelled by topic.
class: !function afrisenti_tasks.LikelihoodTask
afrisenti_dataset: SIB-200
dataset_path: csv
test_split: test
validation_split: dev
fewshot_split: train
description: "Classify the topic of the {{language_name}} text as {{labels}}. Answer with the topic only."
doc_to_text: "Text: {{text}}\nTopic:"
doc_to_target: category
doc_to_choice: [science/technology, travel, politics, sports, health, entertainment, geography]
