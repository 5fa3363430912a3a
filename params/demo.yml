title: "wrlib: a demonstration"
about: >
  Both studies in a few minutes, on **synthetic** pages and scikit-learn's digits, with tiny networks and one
  seed. It shows what a report holds. Its figures say nothing about real manuscripts or about either paper.

shared:
  data: synthetic
  steps: 150
  test_patches: 256
  learning_rate: 0.003
  whitening: 32

grids:
  main:
    notebook: aggregator_loss
    batch_size: 16
    cases:
      - {aggregator: [netvlad, transformer], loss: [cross_entropy, vicreg, infonce, mixed_infonce, triplet]}
      - {aggregator: mean, loss: infonce}
  controls: {notebook: controls}
  sift_vlad: {notebook: sift_vlad}
  netrvlad: {notebook: netrvlad}
  layers: {like: main, cases: null, aggregator: transformer, layers: 1}
  erosion: {like: layers, layers: 3, erosion: 0.1}
  rezero: {like: layers, layers: 3, rezero: true}
  train_writers: {like: layers, layers: 3, train_writers: 8}
  open_ideas: {like: layers, layers: 3, idea: imitation}
  patch_count: {like: layers, layers: 3, counts: [16, 64], ensemble: 4}
  writer_or_text: {like: layers, layers: 3, crossed: 4}
  dense: {notebook: dense, width: 16, ridge: 3}

  digits: {notebook: classification, data: digits, steps: 30}
  digits_deep: {like: digits, network: resnet18, side: 32, batch_size: 32, weights: [scratch, imagenet], optional: true}
  layout: {notebook: segmentation, data: synthetic-layout}
  writers: {notebook: crop_retrieval}

summaries: [summary_claims, summary_aggregators, summary_pretraining, summary_retriever]
