include: ../_generation.yml
task: afrisenti_gen_custom
dataset_name: custom
