include: ../_likelihood.yml
task: afrisenti_pcm
dataset_name: pcm
