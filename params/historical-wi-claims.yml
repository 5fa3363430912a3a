title: The claims of Mattick et al., on Historical-WI
include: [hands-claims, historical-wi]

grids:
  netrvlad: {pseudo_labels: 5000, batch_size: 2048, steps: 100000, validate_every: 1000}
  netrvlad_brief: null
  weights:
    cases: [{aggregator: [mean, netvlad, transformer]}, {aggregator: max, test_patches: 1000, ensemble: 2}]
  short: {steps: 5000, batch_size: 32, patches: 1000, test_patches: 2000, learning_rate: 0.001}
  unlabelled: {train_writers: 100, unlabelled: ["", historical-wi]}
  train_writers: {width: 64, train_writers: [40, 80, 160, 0]}
  writer_or_text: {width: 64}
  patch_count: {width: 64, steps: 5000, patches: 1000, learning_rate: 0.001, counts: [250, 500, 1000, 2000, 4000]}

rules:  # in place of the rates that were tuned on `hands`
  - {when: {}, set: {learning_rate: 0.001}}

summaries: [summary_claims, summary_aggregators, summary_baselines, summary_ablations, summary_causes]
