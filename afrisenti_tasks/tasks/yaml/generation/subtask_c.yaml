include: ../_generation_group.yml
group: afrisenti_gen_subtask_c
task:
  - afrisenti_gen_orm
  - afrisenti_gen_tir
