include: ../_generation.yml
task: afrisenti_gen_tso
dataset_name: tso
