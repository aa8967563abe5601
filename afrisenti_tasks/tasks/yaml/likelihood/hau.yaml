include: ../_likelihood.yml
task: afrisenti_hau
dataset_name: hau
