include: ../_likelihood.yml
task: afrisenti_kin
dataset_name: kin
