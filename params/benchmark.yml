title: The retriever on collections that nobody prepared for it
about: >
  The shipped retriever is compared with RootSIFT-VLAD, and with two ablations of itself. It has one model and
  one setting for all sets, while SIFT gets its best size on each. The five sets of whole pages guided the design, so they
  are development sets, but no weights were trained on them. The test split of `hands` guided nothing; there a manuscript
  stands in for a hand. *Fragments* are pieces of its test crops, of about two short lines, which query each other.

grids:
  retriever:
    notebook: benchmark
    optional: true
    data: [arabic, iam, voynich, autographs, eutyches, hands, hands-fragments]
  ablations:
    like: retriever
    data: [arabic, iam, voynich, autographs, eutyches]
    without: [finder, size]
  sift:
    notebook: benchmark
    optional: true
    method: sift-vlad
    cases:
      - {data: iam, method.scale: [0.25, 0.35, 0.5]}
      - {data: autographs, method.scale: [0.35, 0.5, 0.7, 1]}
      - {data: [arabic, eutyches], method.scale: [0.5, 0.7, 1, 1.4]}
      - {data: [voynich, hands], method.scale: [0.7, 1, 1.4]}
      - {data: hands-fragments, method.scale: [0.7, 1, 1.4, 2, 2.8]}
  grouping:
    notebook: benchmark
    optional: true
    measure: grouping
    cases:
      - {data: [iam, autographs, arabic]}
      - {data: voynich, book: true, splices: 50}
      - {data: eutyches, book: true, splices: 50, mixed: eutyches-mixed}

summaries: [summary_retriever]
