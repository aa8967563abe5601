include: ../_likelihood.yml
task: afrisenti_amh
dataset_name: amh
