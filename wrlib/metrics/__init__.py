"""Retrieval scores, mean IU and their intervals."""

from wrlib.metrics.retrieval import RetrievalScores, retrieval_scores
from wrlib.metrics.segmentation import mean_iu

__all__ = ["RetrievalScores", "mean_iu", "retrieval_scores"]
