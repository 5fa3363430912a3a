title: Learned aggregators on Historical-WI, at the paper's size
about: >
  The protocol of Mattick et al. (2024): ICDAR 2017 Historical-WI, ResNet-18, up to 2,000 patches a page, and PCA
  whitening. The number of steps and the learning rate are ours. A fifth of the training writers is held out for
  validation.
include: aggregators

shared: {data: historical-wi}

grids:
  main: {width: 64, steps: 5000, batch_size: 32, patches: 1000, whitening: 512, compile_encoder: true}
  netrvlad:
    {width: 64, pseudo_labels: 5000, batch_size: 2048, steps: 100000, patience: 4, validate_every: 1000, whitening: 512}
  untrained: {width: 64, whitening: 512}
  longer: null
  more_patches: null
  wider: null

rules:  # This replaces the rates that were chosen for the small networks.
  - {when: {}, set: {learning_rate: 0.001}}
