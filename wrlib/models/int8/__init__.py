"""The dense network in 8-bit integers, for inference on an x86 processor."""
