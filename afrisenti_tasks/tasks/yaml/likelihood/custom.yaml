include: ../_likelihood.yml
task: afrisenti_custom
dataset_name: custom
