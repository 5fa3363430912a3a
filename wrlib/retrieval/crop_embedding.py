"""Page embeddings from a network that was trained on random colour crops."""

from dataclasses import dataclass

import numpy as np

from wrlib.io.compute import Compute
from wrlib.models.classifiers import Classifier
from wrlib.pages.scans import Page
from wrlib.retrieval.prediction import mean_outputs
from wrlib.retrieval.retriever import Retriever
from wrlib.sampling.pictures import Pictures


@dataclass
class CropRetriever(Retriever):
    """A page is the mean of the network's outputs over its ten fixed crops."""

    model: Classifier
    compute: Compute
    thread_safe, most_workers = True, None

    def embed_page(self, page: Page) -> np.ndarray:
        return mean_outputs(self.model, Pictures([page], self.model.side), self.compute)[0]
