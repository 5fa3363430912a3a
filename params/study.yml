title: Learned aggregators and pre-training, put to the test
about: >
  Two papers on historical handwriting, repeated at a laptop's budget and mostly on other data than theirs. Our
  patch network is a quarter as wide as Mattick et al.'s, and trains on 32 patches of a page at a time, not about
  2,000. In our collection `hands`, a manuscript stands in for a writer, and the families of script are model-labelled.
include: benchmark
reuse: false  # This study computes every run anew.

shared: {data: writers}

grids:
  # Mattick et al. (2024). The claims and the summaries find their runs by the names of these grids.
  main:
    notebook: aggregator_loss
    aggregator: [mean, netvlad, transformer]
    loss: [cross_entropy, vicreg, infonce, mixed_infonce, triplet]
    width: 16
    steps: 1000
    batch_size: 64
    patches: 32
    weight_decay: 0.05
    test_patches: 2000
    whitening: 256
    seed: [0, 1, 2]

  # The settings are chosen in short runs that see validation writers alone.
  rates: {like: main, learning_rate: [0.001, 0.003, 0.01], steps: 500, test_patches: 512, score_test: false, seed: 0}
  further_rates:  # The highest or the lowest of the three rates won in these cells. The next one beyond it did worse.
    like: rates
    cases:
      - {aggregator: mean, loss: cross_entropy, learning_rate: 0.03}
      - {aggregator: netvlad, loss: [cross_entropy, infonce], learning_rate: 0.03}
      - {aggregator: transformer, loss: [cross_entropy, infonce], learning_rate: 0.0003}
  vicreg_settings:  # Each case sees the same number of patches a step.
    like: rates
    aggregator: transformer
    loss: vicreg
    learning_rate: 0.003
    cases:
      - {loss.weights: [[25, 25, 1], [25, 25, 10], [5, 25, 1], [5, 25, 10]]}
      - {loss.weights: [25, 25, 1], head_width: [64, 1024]}
      - {loss.weights: [25, 25, 1], patches: 64, batch_size: 32}

  layers: {like: main, aggregator: transformer, loss: [triplet, vicreg, infonce], layers: [1, 2]}
  erosion: {like: layers, layers: 3, erosion: 0.1}
  dilation: {like: layers, layers: 3, dilation: 0.1}
  rezero: {like: layers, loss: infonce, layers: 3, rezero: true, alpha_decay: [0.0, 1.0]}
  patch_count: {like: main, aggregator: transformer, loss: infonce, counts: [64, 250, 1000, 2000, 4000], ensemble: 4}

  # NetRVLAD's loss compares every pair of patches in a batch, so its batches are small. It takes as long as a `main` run.
  netrvlad:
    notebook: netrvlad
    width: 16
    pseudo_labels: 1000
    batch_size: 256
    steps: 2000
    learning_rate: 0.003
    test_patches: 2000
    whitening: 256
    seed: [0, 1, 2]
  sift_vlad: {notebook: sift_vlad}
  untrained: {notebook: untrained, aggregator: [mean, netvlad, transformer], width: 16, test_patches: 2000, whitening: 256}
  retrievers: {notebook: retriever, method: [dense, chance, size-and-density]}

  # These grids repeat the five main comparisons with more steps, patches or width, to see if the budget matters.
  longer:
    like: main
    cases: [{aggregator: mean, loss: infonce}, {aggregator: [netvlad, transformer], loss: [infonce, vicreg]}]
    steps: 3000
    seed: 0
  more_patches: {like: longer, steps: 1000, patches: 128}
  wider: {like: longer, steps: 1000, width: 64}

  # Beyond the paper: other poolings, ImageNet weights, and the paper's open ideas and explanations.
  poolings: {like: main, aggregator: mean, poolings: [vlad, second_order]}
  weights: {like: main, aggregator: mean, loss: infonce, width: 64, weights: imagenet, seed: 0, optional: true}
  weighted_mean: {like: main, aggregator: weighted_mean, loss: infonce, seed: 0}
  open_ideas: {like: weighted_mean, aggregator: transformer, idea: [imitation, frozen_encoder]}
  unlabelled: {like: weighted_mean, aggregator: transformer, loss: vicreg, train_writers: 100, unlabelled: ["", writers]}
  train_writers: {like: main, loss: infonce, train_writers: 100}
  writer_or_text: {like: main, loss: infonce, crossed: 12, seed: 0}

  # Studer et al. (2019). Both arms train until validation stops improving, and `epochs` is only a limit.
  # The ResNets try two learning rates on characters. Elsewhere the budget allows one, which both arms share.
  characters:
    notebook: classification
    data: kmnist-test
    network: [resnet18, resnet50]
    weights: [scratch, imagenet]
    side: 32
    steps: 100
    epochs: 60
    patience: 3
    learning_rates: [0.001, 0.004]
    seed: [0, 1, 2]
  characters_small: {like: characters, network: cnn3, weights: scratch}

  scripts:
    notebook: classification
    data: hands-script
    folds: 3
    network: [resnet18, densenet121]
    weights: [scratch, imagenet]
    side: 64
    batch_size: 32
    epoch_images: 1600
    epochs: 40
    patience: 3
    learning_rates: [0.001]
    seed: [0, 1, 2]
  dates: {like: scripts, data: hands-century}
  scripts_small: {like: scripts, network: cnn3, weights: scratch, side: 32, epoch_images: 6400}
  dates_small: {like: scripts_small, data: hands-century}

  writers:
    notebook: crop_retrieval
    data: hands-grey
    network: [resnet18, densenet121]
    weights: [scratch, imagenet]
    side: 64
    batch_size: 16
    epoch_triplets: 1600
    epochs: 60
    patience: 6  # Validation mAP swings by several points between epochs, so three would often end a run on chance.
    learning_rates: [0.001]
    seed: [0, 1, 2]
  writers_small: {like: writers, network: cnn3, weights: scratch, side: 32, epoch_triplets: 6400}

  characters_densenet: {like: characters, network: densenet121, learning_rates: [0.001]}
  characters_inception: {like: characters_densenet, network: inception_v3, side: 75, batch_size: 32, epoch_images: 3200}

  layout:
    notebook: segmentation
    data: [hisdb-cs18, hisdb-cs863]
    network: deeplabv3
    weights: [scratch, imagenet]
    scale: 0.25
    boundary: foreground
    batch_size: 8
    epoch_crops: 800
    epochs: 40
    patience: 3
    learning_rates: [0.002]
    seed: [0, 1, 2]
  layout_fewer: {like: layout, data: hisdb-cs18, labelled_share: 0.2}
  # The small network calls everything background for hundreds of steps, so it gets longer epochs and a lower rate.
  layout_small: {like: layout, network: cnn5, weights: scratch, batch_size: 16, epoch_crops: 4800, learning_rates: [0.0005]}

  # The shipped `same_hand`. It learns from `training` alone, and the sets in `data` choose three constants.
  same_hand:
    notebook: same_hand
    optional: true
    data: [[arabic, iam, khatt, voynich, eutyches, letters]]
    training: [[hands, hands-fragments]]
    tests: [[hands]]
    draws: 30
    simulated: 2500
    trials: 20
    networks: 4
    steps: 80

rules:  # The winners of `vicreg_settings` and `rates`. A method of your own gets 0.003, which won in most cells.
  - {when: {loss: vicreg}, set: {loss.weights: [25, 25, 10]}}
  - {when: {notebook: aggregator_loss}, set: {learning_rate: 0.003}}
  - {when: {aggregator: mean, loss: cross_entropy}, set: {learning_rate: 0.01}}
  - {when: {aggregator: netvlad, loss: [cross_entropy, infonce]}, set: {learning_rate: 0.01}}
  - {when: {aggregator: transformer, loss: [cross_entropy, infonce]}, set: {learning_rate: 0.001}}

summaries: [summary_claims, summary_aggregators, summary_pretraining, summary_retriever, summary_hands]
