# Each language counts equally.
include: _version.yml
aggregate_metric_list:
  - {metric: weighted_f1, weight_by_size: false}
  - {metric: macro_f1, weight_by_size: false}
  - {metric: acc, weight_by_size: false}
  - {metric: unparsed, weight_by_size: false}
  - {metric: truncated, weight_by_size: false}
