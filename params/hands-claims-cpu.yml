title: The claims of Mattick et al., put to the test on two processor cores
include: [hands-claims, hands-cpu]

grids:
  netrvlad: {steps: 200, patience: 0}
  netrvlad_brief: null

summaries: [summary_claims, summary_aggregators, summary_baselines, summary_ablations, summary_causes]
