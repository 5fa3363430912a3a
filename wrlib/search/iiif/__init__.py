"""Download manuscripts from libraries that publish them through IIIF, as folders of scans that can be indexed.

`fetching` runs a download. It reads documents through `client`, and interprets them with `manifests`, `images` and
`values`. `downloader` gets each image, `folders` stores it, and `label_rows` lists it in labels.csv.
"""
