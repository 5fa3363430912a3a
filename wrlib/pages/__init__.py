"""Turn a user's files into pages: the first step from scan to score.

- `collections` lists the pages of a folder.
- `scans` decodes a page, with `formats`, `tiff` and `pdf`. `ink` binarises the page.
- `label_tables` reads a label file, and `labels` matches its rows to the pages.
- `layout_files` says where an ALTO or PAGE file puts the main text, with `layout_xml`.
- `label_images` reads and writes the ground truth of layout analysis.
"""
