title: Learned patch aggregators on real writers
about: >
  Three ways to pool a page's patches, each trained with five losses, after Mattick et al. (2024). The data are whole
  pages of the IAM database, in modern English hands, whose writers are known. Half of the writers are for testing, and
  no writer is in both halves. The budget is for two processor cores, and far under the paper's. The learning rates are
  those that were tuned on `hands`.
include: hands

shared: {data: benchmark/iam, steps: 200, batch_size: 32, patches: 16, test_patches: 128}

grids:
  controls: {notebook: controls, seed: 0}
  sift_vlad: {notebook: sift_vlad, seed: 0}
  patch_count: {notebook: patch_count, width: 32, counts: [64, 250, 1000, 2000, 4000]}

summaries: [summary_claims, summary_aggregators, summary_baselines, summary_ablations]
