"""Turn a user's files into pages: the first step from scan to score.

`collections` lists the pages of a folder and `scans` decodes one. `labels` gives the pages their writers from a
label file, and `layout_files` says where an ALTO or PAGE file puts their main text.
"""
