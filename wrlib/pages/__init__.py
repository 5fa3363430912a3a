"""Turn a user's files into pages: the first step from scan to score.

- `collections` lists the pages of a folder.
- `scans` decodes a page, with `formats`, `pixels`, `tiff` and `pdf`. `ink` binarises it.
- `labels` gives the pages their writers, with `spreadsheets`, `label_tables` and `label_matching`.
- `layout_files` says where an ALTO or PAGE file puts the main text, with `layout_xml`.
- `label_images` reads and writes the ground truth of layout analysis.
"""
