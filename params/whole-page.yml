title: The shipped retriever
about: >
  The run that made the model that comes with wrlib. It is scored here on validation writers alone, and in the study
  `benchmark` on other collections. To build in a finder of your own, add `--set finder=RUN`.

grids:
  dense:
    notebook: dense
    data: whole-scans
    finder: shipped
    layouts: true
    weights: imagenet
    width: 64
    channels: 128
    fine_blocks: 2
    steps: 5400
    batch_size: 48
    learning_rate: 0.003
    weight_decay: 0.05
    mirrored: false
    flipped: 0.4
    by_page: true
    train_pooling: mean
    passes: 10
    whitening_windows: 3072
    ridge: 1
    validation_share: 0.1
    score_test: false

summaries: [summary_dense]
