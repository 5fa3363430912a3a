title: Finding the writing
about: >
  The network with which the shipped retriever finds the writing on a scan, its size and its orientation. It is
  measured on whole scans of the test manuscripts of `hands`, against the text lines of their ALTO files.

grids:
  finder:
    notebook: finder
    data: whole-scans
    width: 64
    steps: 4000
    batch_size: 24
    validation_share: 0.1

summaries: [summary_finder]
