include: ../_likelihood_group.yml
group: afrisenti_subtask_c
task:
  - afrisenti_orm
  - afrisenti_tir
