"""Download manuscripts from libraries that publish them through IIIF, as folders of scans that can be indexed.

`fetching` runs a download. It reads documents through `client`, and interprets them with `manifests`, `images` and
`values`. `records` recognises the pages that were fetched before, `downloader` gets and checks the others,
`folders` stores them, and `label_rows` lists them in labels.csv.
"""
