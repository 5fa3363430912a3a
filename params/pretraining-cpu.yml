title: ImageNet pre-training for historical documents
about: >
  The five tasks of Studer et al. (2019), from scratch and from ImageNet weights, at a budget for two processor
  cores. Neither the data nor the budget is the paper's. Its deep classifiers run briefly, and on characters alone;
  otherwise ResNet-18, and on characters ResNet-50 too, stand in for them. Characters come from KMNIST's test set alone,
  split anew. Scripts are **synthetic**, since the real pages have too few such labels. Among the writers a manuscript
  stands in for a hand, so those scores measure finding the same manuscript, not one scribe across manuscripts.

shared:
  learning_rates: [0.001, 0.004]  # every run tries both, and validation chooses

grids:
  characters:
    notebook: classification
    data: kmnist-test
    network: resnet18
    weights: [scratch, imagenet]
    side: 32
    steps: 100
    seed: [0, 1, 2, 3, 4]
  dates: {like: characters, data: hands-century, side: 128, batch_size: 16, steps: 60, seed: [0, 1, 2]}
  scripts: {like: dates, data: synthetic-scripts, side: 96, seed: 0}
  writers:
    notebook: crop_retrieval
    data: hands-grey
    network: resnet18
    weights: [scratch, imagenet]
    side: 96
    steps: 60
    seed: [0, 1, 2]
  layout:
    notebook: segmentation
    data: [hisdb-cs18, hisdb-cs863]
    network: deeplabv3
    weights: [scratch, imagenet]
    scale: 0.25
    boundary: foreground
    side: 64
    batch_size: 16
    steps: 150
    seed: [0, 1, 2]

  characters_converged: {like: characters, network: [resnet18, resnet50], epochs: 60, patience: 3, seed: [0, 1, 2]}

  # The paper's own networks. Their pre-trained runs are skipped where the weights cannot be had.
  characters_deep:
    like: characters
    optional: true
    steps: 300
    seed: 0
    cases:
      - {network: vgg19_bn, learning_rates: [0.001, 0.0001]}  # it hardly learns at either of the shared rates
      - {network: [resnet152, densenet121]}
      - {network: inception_v3, side: 299, batch_size: 16}
  layout_segnet: {like: layout, optional: true, data: hisdb-cs18, network: segnet, seed: 0}

  characters_small: {like: characters, network: cnn3, weights: scratch, side: 32}
  dates_small: {like: dates, network: cnn3, weights: scratch, side: 32, seed: 0}
  scripts_small: {like: scripts, network: cnn3, weights: scratch, side: 32}
  writers_small: {like: writers, network: cnn3, weights: scratch, side: 32, seed: 0}
  layout_small: {like: layout, network: cnn5, weights: scratch}

  characters_fewer: {like: characters, labelled_share: [0.02, 0.1], seed: [0, 1]}
  layout_fewer: {like: layout, data: hisdb-cs18, labelled_share: 0.2}

  characters_long: {like: characters, weights: scratch, stretch: 4, seed: 0}
  dates_long: {like: dates, weights: scratch, stretch: 4, seed: 0}
  scripts_long: {like: scripts, weights: scratch, stretch: 4}
  writers_long: {like: writers, weights: scratch, stretch: 4, seed: 0}
  layout_long: {like: layout, data: hisdb-cs18, weights: scratch, stretch: 4, seed: 0}

  # Had the small networks stopped improving?
  characters_small_converged: {like: characters_converged, network: cnn3, weights: scratch, side: 32}
  dates_small_long: {like: dates_small, stretch: 4}
  scripts_small_long: {like: scripts_small, stretch: 4}
  writers_small_long: {like: writers_small, stretch: 4}
  layout_small_long: {like: layout_small, stretch: 4, seed: 0}

summaries: [summary_claims, summary_pretraining]
