include: ../_generation.yml
task: afrisenti_gen_tir
dataset_name: tir
