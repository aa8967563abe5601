include: _template.yml
task: nollysenti_yor
dataset_kwargs:
  sep: "\t"
  data_files:
    train: https://raw.githubusercontent.com/IyanuSh/NollySenti/f21934877befb165f90c07127c7f68d27c1a62fe/data/yo/train.tsv
    dev: https://raw.githubusercontent.com/IyanuSh/NollySenti/f21934877befb165f90c07127c7f68d27c1a62fe/data/yo/dev.tsv
    test: https://raw.githubusercontent.com/IyanuSh/NollySenti/f21934877befb165f90c07127c7f68d27c1a62fe/data/yo/test.tsv
doc_to_text: "Review: {{yo_review}}\nSentiment:"
afrisenti_language: Yoruba
