title: "wrlib: a demonstration"
about: >
  Both studies in about two minutes, on **synthetic** pages and scikit-learn's digits, with tiny networks. It shows
  what a report holds. Its figures say nothing about real manuscripts or about either paper.

shared: {data: synthetic, test_patches: 256, whitening: 32}

grids:
  main:
    notebook: aggregator_loss
    aggregator: [mean, netvlad, transformer]
    loss: [infonce, triplet]
    clusters: 16
    steps: 150
    batch_size: 16
    learning_rate: 0.003
  layers: {like: main, aggregator: transformer, loss: infonce, layers: 1}
  poolings: {like: main, aggregator: mean, loss: infonce, poolings: [vlad, second_order]}
  sift_vlad: {notebook: sift_vlad}
  digits: {notebook: classification, data: digits, steps: 60}
  digits_deep: {like: digits, network: resnet18, side: 32, batch_size: 32, weights: [scratch, imagenet], optional: true}
  retriever: {notebook: benchmark}

summaries: [summary_claims, summary_aggregators, summary_pretraining, summary_retriever]
