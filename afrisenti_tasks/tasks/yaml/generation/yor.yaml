include: ../_generation.yml
task: afrisenti_gen_yor
dataset_name: yor
