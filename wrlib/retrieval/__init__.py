"""The `Retriever` interface and its methods; whitening, re-ranking and evaluation."""
