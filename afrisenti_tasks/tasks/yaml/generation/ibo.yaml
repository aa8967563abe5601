include: ../_generation.yml
task: afrisenti_gen_ibo
dataset_name: ibo
