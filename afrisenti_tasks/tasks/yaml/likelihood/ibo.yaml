include: ../_likelihood.yml
task: afrisenti_ibo
dataset_name: ibo
