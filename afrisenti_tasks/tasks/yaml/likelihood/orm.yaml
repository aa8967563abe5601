include: ../_likelihood.yml
task: afrisenti_orm
dataset_name: orm
