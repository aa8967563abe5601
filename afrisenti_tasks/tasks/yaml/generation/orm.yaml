include: ../_generation.yml
task: afrisenti_gen_orm
dataset_name: orm
