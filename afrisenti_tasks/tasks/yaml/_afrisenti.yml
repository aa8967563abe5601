# AfriSenti: its data, its labels and its default prompt. A task adds its track as `dataset_name`.
dataset_path: afrisenti-semeval/afrisent-semeval-2023
test_split: test
validation_split: dev
training_split: train
# {{subject}} is "Hausa tweet", or "tweet" without a single language. {{labels}} lists the labels.
# {{category}} is "sentiment", or "category" if a custom task's labels are not sentiments.
description: "Classify the {{category}} of the {{subject}} as {{labels}}. Answer with one word."
doc_to_text: "Tweet: {{tweet}}\n{{Category}}:"
doc_to_target: label
doc_to_choice: [negative, positive, neutral]
