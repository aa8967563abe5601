include: ../_generation.yml
task: afrisenti_gen_swa
dataset_name: swa
