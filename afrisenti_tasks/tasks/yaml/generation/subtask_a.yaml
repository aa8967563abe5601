include: ../_generation_group.yml
group: afrisenti_gen_subtask_a
task:
  - afrisenti_gen_amh
  - afrisenti_gen_arq
  - afrisenti_gen_ary
  - afrisenti_gen_hau
  - afrisenti_gen_ibo
  - afrisenti_gen_kin
  - afrisenti_gen_pcm
  - afrisenti_gen_por
  - afrisenti_gen_swa
  - afrisenti_gen_tso
  - afrisenti_gen_twi
  - afrisenti_gen_yor
