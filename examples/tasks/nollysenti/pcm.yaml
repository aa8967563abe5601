include: _template.yml
task: nollysenti_pcm
dataset_kwargs:
  sep: "\t"
  data_files:
    train: https://raw.githubusercontent.com/IyanuSh/NollySenti/f21934877befb165f90c07127c7f68d27c1a62fe/data/pcm/train.tsv
    dev: https://raw.githubusercontent.com/IyanuSh/NollySenti/f21934877befb165f90c07127c7f68d27c1a62fe/data/pcm/dev.tsv
    test: https://raw.githubusercontent.com/IyanuSh/NollySenti/f21934877befb165f90c07127c7f68d27c1a62fe/data/pcm/test.tsv
doc_to_text: "Review: {{pcm_review}}\nSentiment:"
afrisenti_language: Nigerian Pidgin
