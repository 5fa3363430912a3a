title: Learned patch aggregators on Historical-WI
about: >
  The protocol of Mattick et al. (2024): ICDAR 2017 Historical-WI, ResNet-18, up to 2,000 patches a page, and PCA
  whitening. The budget and the learning rate are ours. A fifth of the training writers is held out for validation.

shared:
  data: historical-wi
  width: 64
  steps: 5000
  batch_size: 32
  patches: 1000  # in each of a pair's two views
  test_patches: 2000
  whitening: 512
  learning_rate: 0.001
  compile_encoder: true
  seed: [0, 1, 2]

grids:
  main:
    notebook: aggregator_loss
    aggregator: [mean, netvlad, transformer]
    loss: [cross_entropy, vicreg, infonce, mixed_infonce, triplet]

summaries: [summary_aggregators]
