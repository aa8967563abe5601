include: ../_generation.yml
task: afrisenti_gen_hau
dataset_name: hau
