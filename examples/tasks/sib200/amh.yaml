include: _template.yml
task: sib200_amh
dataset_kwargs:
  sep: "\t"
  data_files:
    train: https://raw.githubusercontent.com/dadelani/sib-200/efad32e0fc601cfbfdf5ca80672f29697f6f401f/data/annotated/amh_Ethi/train.tsv
    dev: https://raw.githubusercontent.com/dadelani/sib-200/efad32e0fc601cfbfdf5ca80672f29697f6f401f/data/annotated/amh_Ethi/dev.tsv
    test: https://raw.githubusercontent.com/dadelani/sib-200/efad32e0fc601cfbfdf5ca80672f29697f6f401f/data/annotated/amh_Ethi/test.tsv
afrisenti_language: Amharic
