group: nollysenti_all
task: [nollysenti_eng, nollysenti_hau, nollysenti_ibo, nollysenti_pcm, nollysenti_yor]
aggregate_metric_list:
  - {metric: weighted_f1, weight_by_size: false}
  - {metric: macro_f1, weight_by_size: false}
  - {metric: acc, weight_by_size: false}
metadata: {version: 1}
