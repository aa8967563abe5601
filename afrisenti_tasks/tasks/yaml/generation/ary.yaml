include: ../_generation.yml
task: afrisenti_gen_ary
dataset_name: ary
