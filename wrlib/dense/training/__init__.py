"""Training the two networks of the shipped retriever."""
