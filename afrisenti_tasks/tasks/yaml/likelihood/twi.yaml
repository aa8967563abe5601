include: ../_likelihood.yml
task: afrisenti_twi
dataset_name: twi
