include: ../_generation.yml
task: afrisenti_gen_amh
dataset_name: amh
