include: _template.yml
task: nollysenti_ibo
dataset_kwargs:
  sep: "\t"
  data_files:
    train: https://raw.githubusercontent.com/IyanuSh/NollySenti/f21934877befb165f90c07127c7f68d27c1a62fe/data/ig/train.tsv
    dev: https://raw.githubusercontent.com/IyanuSh/NollySenti/f21934877befb165f90c07127c7f68d27c1a62fe/data/ig/dev.tsv
    test: https://raw.githubusercontent.com/IyanuSh/NollySenti/f21934877befb165f90c07127c7f68d27c1a62fe/data/ig/test.tsv
doc_to_text: "Review: {{ig_review}}\nSentiment:"
afrisenti_language: Igbo
