title: The claims of Mattick et al., put to the test
about: >
  Baselines, ablations and open ideas around the aggregator study. The data are crops of real manuscripts, and
  the budget is small: neither is the paper's, so a verdict says what happens here, not that the paper erred.
  A manuscript stands in for a hand, so these scores measure finding the same manuscript, not one scribe across
  manuscripts.
include: hands

grids:  # Each changed run has a twin in `main`, with the same seed.
  controls: {notebook: controls, seed: 0}
  sift_vlad:
    notebook: sift_vlad
    seed: 0
    cases: [{pooling: gmp}, {pooling: sum}, {pooling: gmp, exemplar_svm: true}]
  netrvlad: {notebook: netrvlad, pseudo_labels: 1000, batch_size: 2048, learning_rate: 0.0015, seed: 0}

  layers: {like: main, aggregator: transformer, loss: [triplet, vicreg, infonce], layers: [1, 2], seed: 0}
  erosion: {like: layers, layers: 3, erosion: 0.1}
  dilation: {like: layers, layers: 3, dilation: 0.1}
  deep: {like: layers, loss: infonce, layers: 6, checkpointing: true}
  rezero: {like: layers, loss: infonce, layers: 3, rezero: true, alpha_decay: [0.0, 1.0]}
  patch_count: {notebook: patch_count, counts: [16, 64, 256, 1000, 2000], seed: 0}
  weights:
    like: main
    aggregator: [mean, max, netvlad, transformer]
    loss: infonce
    weights: [scratch, imagenet]
    seed: 0
    optional: true

  train_writers: {like: main, loss: infonce, train_writers: [20, 40], seed: 0}
  writer_or_text: {notebook: writer_or_text, aggregator: [mean, netvlad, transformer], crossed: 12, seed: 0}

  weighted_mean: {like: main, aggregator: weighted_mean, loss: infonce, seed: 0}
  open_ideas: {notebook: open_ideas, idea: [imitation, frozen_encoder], seed: 0}
  unlabelled: {like: main, aggregator: transformer, loss: vicreg, train_writers: 20, unlabelled: ["", hands], seed: 0}

summaries: [summary_claims, summary_aggregators, summary_baselines, summary_ablations, summary_causes]
