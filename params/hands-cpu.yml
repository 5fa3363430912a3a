about: >
  Three ways to pool a page's patches, each trained with five losses, after Mattick et al. (2024), at a budget for two
  processor cores. The data are crops of real manuscripts from the 7th to the 20th century: neither they nor the
  budget are the paper's. A manuscript stands in for a hand, so these scores measure finding the same manuscript, not
  one scribe across manuscripts. All runs have the same learning rate. *Fragments* are pieces of the test images, of
  about two short lines, which query each other.
include: hands

shared: {steps: 200, batch_size: 32, patches: 16, test_patches: 128, seed: 0}

rules:
  - {when: {}, set: {learning_rate: 0.0015}}
