"""Download manuscripts from libraries that publish them through IIIF, as folders of scans that can be indexed.

`fetching` runs a download. `manifests` interprets the library's documents, `images` builds the addresses of images,
and `downloading` requests and checks them. `records` recognises pages that were fetched before, and `folders` stores
the pages and lists them in labels.csv.
"""
