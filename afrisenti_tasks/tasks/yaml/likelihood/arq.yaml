include: ../_likelihood.yml
task: afrisenti_arq
dataset_name: arq
