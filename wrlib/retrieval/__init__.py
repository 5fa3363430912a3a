"""From pages to embeddings, and from embeddings to scores.

`retriever` defines the interface, `methods` builds a retriever from its name, `scoring` ranks and scores the pages, and
`evaluate` joins these steps. The other modules are the baselines, and steps that several methods share. The shipped
retriever has a package of its own, `wrlib.dense`.
"""
