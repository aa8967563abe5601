include: ../_likelihood.yml
task: afrisenti_por
dataset_name: por
