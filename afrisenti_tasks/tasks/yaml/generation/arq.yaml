include: ../_generation.yml
task: afrisenti_gen_arq
dataset_name: arq
