include: ../_generation.yml
task: afrisenti_gen_subtask_b
dataset_name: multilingual
