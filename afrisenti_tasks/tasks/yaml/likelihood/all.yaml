include: ../_likelihood_group.yml
group: afrisenti_all
task:
  - afrisenti_subtask_a
  - afrisenti_subtask_c
