title: What matters in the dense retriever
about: >
  Each run changes one thing in the first, at a short budget, and is scored on validation writers alone.
  A manuscript stands in for a hand, so these scores measure finding the same manuscript, not one scribe across
  manuscripts.

shared:
  data: hands
  find_writing: true
  weights: imagenet
  width: 64
  channels: 128
  fine_blocks: 1
  steps: 200
  batch_size: 32
  whitening_windows: 2048
  score_test: false

grids:
  plain: {notebook: dense, seed: [0, 1]}
  changed:
    notebook: dense
    cases:
      - {steps: 0}
      - {weights: scratch}
      - {fine_blocks: 2}
      - {reshaped: false, mirrored: false}
      - {mirrored: false}
      - {jitter: 0}
      - {train_pooling: mean}
      - {pooling: mean, ridge: 0.01}
      - {page_whitening: pca}
      - {ridge: 0.3}
      - {ridge: 3}
      - {passes: 10, ridge: 3}
      - {learning_rate: 0.003}
      - {temperature: 0.05}

summaries: [summary_dense]
