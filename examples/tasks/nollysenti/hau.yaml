include: _template.yml
task: nollysenti_hau
dataset_kwargs:
  sep: "\t"
  data_files:
    train: https://raw.githubusercontent.com/IyanuSh/NollySenti/f21934877befb165f90c07127c7f68d27c1a62fe/data/ha/train.tsv
    dev: https://raw.githubusercontent.com/IyanuSh/NollySenti/f21934877befb165f90c07127c7f68d27c1a62fe/data/ha/dev.tsv
    test: https://raw.githubusercontent.com/IyanuSh/NollySenti/f21934877befb165f90c07127c7f68d27c1a62fe/data/ha/test.tsv
doc_to_text: "Review: {{ha_review}}\nSentiment:"
afrisenti_language: Hausa
