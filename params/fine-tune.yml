title: The dense retriever, fine-tuned
about: >
  The shipped model, trained further on a folder of scans: `wrlib run fine-tune --set data=FOLDER`. Add
  `--set labels=false` if the writers are unknown; each page then stands for a hand, and nothing can be scored.
  With labels, half of the writers are kept for the test, unless the folder has the subfolders `train` and `test`.

grids:
  dense:
    notebook: dense
    data: synthetic
    labels: true
    weights: shipped
    steps: 300
    batch_size: 32
    learning_rate: 0.0005
    passes: 10
    whitening_windows: 1024
    ridge: 3
    refit: true

summaries: [summary_retriever]
