include: ../_likelihood.yml
task: afrisenti_tir
dataset_name: tir
