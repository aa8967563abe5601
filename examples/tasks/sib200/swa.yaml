include: _template.yml
task: sib200_swa
dataset_kwargs:
  sep: "\t"
  data_files:
    train: https://raw.githubusercontent.com/dadelani/sib-200/efad32e0fc601cfbfdf5ca80672f29697f6f401f/data/annotated/swh_Latn/train.tsv
    dev: https://raw.githubusercontent.com/dadelani/sib-200/efad32e0fc601cfbfdf5ca80672f29697f6f401f/data/annotated/swh_Latn/dev.tsv
    test: https://raw.githubusercontent.com/dadelani/sib-200/efad32e0fc601cfbfdf5ca80672f29697f6f401f/data/annotated/swh_Latn/test.tsv
afrisenti_language: Swahili
