"""The networks of the two papers, as plain PyTorch modules that import nothing else from wrlib.

For Mattick et al., `patch_model` joins the `encoder` of patches to one of the `aggregators`. For Studer et al.,
`classifiers` and `segmenters` hold the networks, and `pretrained` loads their ImageNet weights.
"""
