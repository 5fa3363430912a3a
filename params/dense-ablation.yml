title: What matters in the dense retriever
about: >
  Each run changes one thing in the first, and is scored on validation writers alone. The two settings that act after
  training, a larger `ridge` and `passes`, are tried on the untrained network. A manuscript stands in for a hand, so
  these scores measure finding the same manuscript, not one scribe across manuscripts. *Fragments* are pieces of the
  validation images, of about two short lines, which query each other.

shared:
  data: hands
  find_writing: true
  weights: imagenet
  width: 64
  channels: 128
  fine_blocks: 1
  steps: 800
  batch_size: 128
  whitening_windows: 4096
  score_test: false

grids:
  plain: {notebook: dense, seed: [0, 1]}
  changed:
    notebook: dense
    cases:
      - {weights: scratch}
      - {fine_blocks: 2}
      - {reshaped: false, mirrored: false}
      - {mirrored: false}
      - {jitter: 0}
      - {train_pooling: mean}
      - {pooling: mean, ridge: 0.01}
      - {page_whitening: pca}
      - {ridge: 0.3}
      - {learning_rate: 0.003}
      - {temperature: 0.05}
      - {steps: 0}
      - {steps: 0, ridge: 3}
      - {steps: 0, ridge: 3, passes: 10}

summaries: [summary_dense]
