include: ../_likelihood.yml
task: afrisenti_ary
dataset_name: ary
