title: Learned aggregators for writer retrieval
about: >
  The part of the study that repeats Mattick et al. (2024), at the same budget, for any data:
  `wrlib run aggregators --set data=historical-wi`, or a folder of your own. The learning rates were chosen on the data
  set `writers`.
include: study

grids:  # Drop the included grids that are tied to other data sets.
  rates: null
  further_rates: null
  vicreg_settings: null
  unlabelled: null
  characters: null
  characters_small: null
  scripts: null
  dates: null
  scripts_small: null
  dates_small: null
  writers: null
  writers_small: null
  characters_densenet: null
  characters_inception: null
  layout: null
  layout_fewer: null
  layout_small: null
  retriever: null
  ablations: null
  sift: null
  grouping: null

summaries: [summary_claims, summary_aggregators]
