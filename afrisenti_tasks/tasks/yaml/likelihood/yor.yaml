include: ../_likelihood.yml
task: afrisenti_yor
dataset_name: yor
