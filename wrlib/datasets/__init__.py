"""Data sets by name: where they are downloaded from, and how they are split for training and testing.

A notebook's `data` parameter is loaded by `writer_sets`, `benchmark_sets`, `class_sets` or `layout_sets`, depending
on its task. `fetch` downloads the sets, and `official_sets`, `hisdb` and `github_sets` know their sources.
"""
