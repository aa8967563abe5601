include: ../_likelihood.yml
task: afrisenti_subtask_b
dataset_name: multilingual
