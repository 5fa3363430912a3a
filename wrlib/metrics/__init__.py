"""The scores of retrieval and of segmentation, with confidence intervals and t-tests for their differences."""

from wrlib.metrics.retrieval import retrieval_scores

__all__ = ["retrieval_scores"]
