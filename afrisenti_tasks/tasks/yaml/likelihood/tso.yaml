include: ../_likelihood.yml
task: afrisenti_tso
dataset_name: tso
