include: ../_generation_group.yml
group: afrisenti_gen_all
task:
  - afrisenti_gen_subtask_a
  - afrisenti_gen_subtask_c
