include: ../_generation.yml
task: afrisenti_gen_por
dataset_name: por
