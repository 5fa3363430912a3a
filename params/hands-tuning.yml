title: Learning rates for the aggregator study
about: >
  Three learning rates for every aggregator and loss, at the budget of the main study. Only validation writers are
  scored. The winners stand as rules in `hands.yml`. *Fragments* are pieces of the validation images, of about two
  short lines, which query each other.
include: hands
grids:
  main:
    learning_rate: [0.0005, 0.0015, 0.005]
    seed: 0
    score_test: false
  untrained: null
summaries: [summary_tuning]
