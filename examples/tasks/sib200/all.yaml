group: sib200_all
task: [sib200_amh, sib200_hau, sib200_swa, sib200_zul]
aggregate_metric_list:
  - {metric: weighted_f1, weight_by_size: false}
  - {metric: macro_f1, weight_by_size: false}
  - {metric: acc, weight_by_size: false}
metadata: {version: 1}
