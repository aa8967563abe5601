include: _template.yml
task: sib200_hau
dataset_kwargs:
  sep: "\t"
  data_files:
    train: https://raw.githubusercontent.com/dadelani/sib-200/efad32e0fc601cfbfdf5ca80672f29697f6f401f/data/annotated/hau_Latn/train.tsv
    dev: https://raw.githubusercontent.com/dadelani/sib-200/efad32e0fc601cfbfdf5ca80672f29697f6f401f/data/annotated/hau_Latn/dev.tsv
    test: https://raw.githubusercontent.com/dadelani/sib-200/efad32e0fc601cfbfdf5ca80672f29697f6f401f/data/annotated/hau_Latn/test.tsv
afrisenti_language: Hausa
