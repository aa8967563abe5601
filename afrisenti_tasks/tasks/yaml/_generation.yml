include: _likelihood.yml
class: !function afrisenti_tasks.GenerationTask
output_type: generate_until
generation_kwargs:
  until: []  # the class chooses the stop strings and the token limit, and decodes greedily
metric_list:
  - metric: weighted_f1
    aggregation: !function afrisenti_tasks.benchmark.metrics.score_weighted_f1
    higher_is_better: true
  - metric: weighted_f1_stderr
    aggregation: !function afrisenti_tasks.tasks.aggregation.aggregate_weighted_f1_stderr
    higher_is_better: false
  - metric: macro_f1
    aggregation: !function afrisenti_tasks.tasks.aggregation.aggregate_macro_f1
    higher_is_better: true
  - {metric: acc, aggregation: mean, higher_is_better: true}
  - {metric: unparsed, aggregation: mean, higher_is_better: false}
  - {metric: truncated, aggregation: mean, higher_is_better: false}
