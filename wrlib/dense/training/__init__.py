"""Train the retriever's two networks. The notebooks `finder` and `dense` call these modules."""
