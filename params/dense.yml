title: The line-pitch model
about: >
  The dense retriever without a finder, which format-1 indexes use, beside the classical baseline. Its settings were
  chosen on validation writers. A manuscript stands in for a hand, so these scores measure finding the same
  manuscript, not one scribe across manuscripts. *Fragments* are pieces of the test images, of about two short lines,
  which query each other.

shared:
  data: hands

grids:
  dense:
    notebook: dense
    find_writing: true
    weights: imagenet
    width: 64
    channels: 128
    fine_blocks: 2
    steps: 1500
    batch_size: 64
    learning_rate: 0.003
    mirrored: false
    train_pooling: mean
    passes: 10
    whitening_windows: 3072
    ridge: 3
    refit: true
  sift_vlad: {notebook: sift_vlad}

summaries: [summary_dense]
