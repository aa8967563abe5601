include: ../_generation.yml
task: afrisenti_gen_kin
dataset_name: kin
