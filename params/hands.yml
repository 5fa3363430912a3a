title: Learned patch aggregators for writer retrieval
about: >
  Three ways to pool a page's patches, each trained with five losses, after Mattick et al. (2024). The data are crops
  of real manuscripts from the 7th to the 20th century, and the budget is small: neither is the paper's. A manuscript
  stands in for a hand, so these scores measure finding the same manuscript, not one scribe across manuscripts. Each
  learning rate is the best of three on validation writers. *Fragments* are pieces of the test images, of about two
  short lines, which query each other.

shared:
  data: hands
  width: 64
  steps: 400
  batch_size: 64
  patches: 32
  test_patches: 512
  seed: [0, 1, 2]

grids:
  main:
    notebook: aggregator_loss
    aggregator: [mean, netvlad, transformer]
    loss: [cross_entropy, vicreg, infonce, mixed_infonce, triplet]
  untrained: {notebook: untrained, aggregator: [mean, netvlad, transformer], seed: 0}

rules:  # The winners of hands-tuning.
  - {when: {aggregator: [mean, netvlad]}, set: {learning_rate: 0.0015}}
  - {when: {aggregator: [mean, netvlad], loss: cross_entropy}, set: {learning_rate: 0.005}}
  - {when: {aggregator: mean, loss: mixed_infonce}, set: {learning_rate: 0.005}}
  - {when: {aggregator: netvlad, loss: mixed_infonce}, set: {learning_rate: 0.0005}}
  - {when: {aggregator: transformer, loss: [cross_entropy, infonce, mixed_infonce, triplet]}, set: {learning_rate: 0.0015}}
  - {when: {aggregator: transformer, loss: vicreg}, set: {learning_rate: 0.005}}

summaries: [summary_aggregators]
