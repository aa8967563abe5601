include: ../_generation.yml
task: afrisenti_gen_pcm
dataset_name: pcm
