from wrlib.dense.training.starting_point import finder_fingerprint  # noqa: F401
