title: Runs whose identities are pinned
grids:
  sift: {notebook: sift_vlad, data: pages, pooling: [gmp, sum]}
  patches: {notebook: aggregator_loss, data: pages, aggregator: netvlad, loss: vicreg, learning_rate: 0.0005, seed: [0, 1]}
  clusters: {notebook: netrvlad, data: pages}
  crops: {notebook: crop_retrieval, data: pages}
  synthetic: {notebook: aggregator_loss}
