include: ../_likelihood_group.yml
group: afrisenti_subtask_a
task:
  - afrisenti_amh
  - afrisenti_arq
  - afrisenti_ary
  - afrisenti_hau
  - afrisenti_ibo
  - afrisenti_kin
  - afrisenti_pcm
  - afrisenti_por
  - afrisenti_swa
  - afrisenti_tso
  - afrisenti_twi
  - afrisenti_yor
