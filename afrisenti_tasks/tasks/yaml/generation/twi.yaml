include: ../_generation.yml
task: afrisenti_gen_twi
dataset_name: twi
