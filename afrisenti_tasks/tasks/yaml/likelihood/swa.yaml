include: ../_likelihood.yml
task: afrisenti_swa
dataset_name: swa
