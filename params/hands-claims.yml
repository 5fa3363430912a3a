title: The claims of Mattick et al., put to the test
about: >
  Baselines, ablations and open ideas around the aggregator study. The data are crops of real manuscripts, and the
  budget is small: neither is the paper's, so a verdict says what happens here, not that the paper erred. A manuscript
  stands in for a hand, so these scores measure finding the same manuscript, not one scribe across manuscripts. The
  learning rates of the main grid and its ablations are those of `hands`. *Fragments* are pieces of the test images,
  of about two short lines, which query each other.
include: hands

grids:
  controls: {notebook: controls, seed: 0}
  sift_vlad:
    notebook: sift_vlad
    seed: 0
    cases: [{pooling: gmp}, {pooling: sum}, {pooling: gmp, exemplar_svm: true}]
  netrvlad:  # trained until validation stops improving
    notebook: netrvlad
    pseudo_labels: 1000
    batch_size: 512
    learning_rate: 0.0015
    steps: 20000
    patience: 4
  netrvlad_brief: {like: netrvlad, batch_size: 2048, steps: 400, patience: 0, seed: 0}

  # Each of these runs has a matched run in `main`, with the same seed.
  layers: {like: main, aggregator: transformer, loss: [triplet, vicreg, infonce], layers: [1, 2], seed: 0}
  erosion: {like: layers, layers: 3, erosion: 0.1}
  dilation: {like: layers, layers: 3, dilation: 0.1}
  deep: {like: layers, loss: infonce, layers: 6, checkpointing: true}
  rezero: {like: layers, loss: infonce, layers: 3, rezero: true, alpha_decay: [0.0, 1.0]}

  # The rest goes beyond the paper's claims, at the budget of hands-cpu, and has its matched runs in `short`.
  short:
    like: main
    loss: infonce
    steps: 200
    batch_size: 32
    patches: 16
    test_patches: 128
    learning_rate: 0.0015
    seed: 0
  weights:
    like: short
    weights: [scratch, imagenet]
    optional: true
    cases:
      - {aggregator: [mean, netvlad, transformer]}
      - {aggregator: max, test_patches: 16, ensemble: 8}  # tested on as many patches as it was trained on
  intra_normalisation: {like: short, aggregator: netvlad, aggregator.intra_normalisation: [false, true]}
  weighted_mean: {like: short, aggregator: weighted_mean}
  open_ideas: {like: short, notebook: open_ideas, aggregator: transformer, idea: [imitation, frozen_encoder]}
  unlabelled: {like: short, aggregator: transformer, loss: vicreg, train_writers: 20, unlabelled: ["", hands]}

  # These are compared only among themselves, with an encoder of half the width.
  train_writers: {like: short, width: 32, train_writers: [10, 30, 0]}
  writer_or_text: {like: short, notebook: writer_or_text, width: 32, crossed: 12}
  patch_count:
    notebook: patch_count
    width: 32
    steps: 200
    batch_size: 32
    patches: 16
    learning_rate: 0.0015
    counts: [16, 64, 256, 512]
    seed: 0

summaries: [summary_claims, summary_aggregators, summary_baselines, summary_ablations, summary_causes]
