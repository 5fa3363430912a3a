title: The dense retriever
include: dense-ablation
shared: {data: hands}
grids:
  plain: null
  changed: null
  final: {notebook: dense, refit: true, score_test: true}
