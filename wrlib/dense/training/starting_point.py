from wrlib.dense.training.network_task import finder_fingerprint  # noqa: F401
