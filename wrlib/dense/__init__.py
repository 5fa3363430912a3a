"""The retriever that comes with wrlib. A scan becomes an embedding in these steps:

1. `finder.py`: a small network finds the handwriting on the scan, and measures its size, orientation and polarity.
2. `writing.py`: the writing is turned upright, scaled to a standard size, freed of ruling (`ruling.py`), and
   binarised. The result is a `Writing`.
3. `retriever.py`: 18 tiles are sampled from the ink, at three sizes and with three widths of pen.
4. `network.py`: the start of a ResNet-18 gives a feature vector for each cell of 8 × 8 pixels. On x86
   processors, `int8.py` runs the same network in 8-bit integers.
5. `network.py`: the features of the inked cells are pooled into one descriptor (second-order pooling).
6. `retriever.py`: `DenseRetriever` runs the steps above, and whitens the descriptor. That is the embedding.

Once a collection is embedded, `adaptation.py` adapts the embeddings to it, without labels, and `same_hand.py`
estimates the probability that two pages are by one hand, from the features in `pair_features.py`.

`training/` trains both networks. `early_finder.py` and `line_pitch.py` run the models of earlier releases, which stored
indexes hold.
"""

from pathlib import Path

from wrlib.dense.early_finder import EarlyFinder
from wrlib.dense.finder import Finder
from wrlib.dense.finder_network import FinderNetwork
from wrlib.dense.line_pitch import LinePitchRetriever
from wrlib.dense.network import DenseNetwork
from wrlib.dense.retriever import SCANT, DenseRetriever
from wrlib.io.compute import Compute, choose_compute
from wrlib.io.files import user_path
from wrlib.io.model_files import find_model, load_model, under
from wrlib.retrieval.whitening import Whitening

SHIPPED = Path(__file__).parent / "weights" / "whole_page.safetensors"


def load_dense(path: Path | str | None = None, compute: Compute | None = None) -> DenseRetriever:
    """Load the dense retriever in a model file or a run's folder. The default is the shipped one."""
    path, compute = find_model(user_path(path or SHIPPED)), compute or choose_compute()
    tensors, description = load_model(path)
    if description.get("kind") != "dense":
        raise ValueError(f"{path} holds a model of kind {description.get('kind')!r}, not a dense retriever")
    network = DenseNetwork(**description["network"])
    network.load_state_dict(under("network", tensors))
    cells, pages, strangers = (under(name, tensors) for name in ("cell_whitening", "whitening", "strangers"))
    parts = {
        "second_order": description["second_order"],
        "passes": description["passes"],
        "least_fill": description.get("least_fill", SCANT),
        "graded_links": description.get("graded_links", False),
        "varied_pens": description.get("varied_pens", False),
        "cell_whitening": Whitening.from_tensors(cells).to(compute.device) if cells else None,
        "whitening": Whitening.from_tensors(pages).to(compute.device) if pages else None,
        "strangers": strangers,
    }
    if "finder" not in description:
        return LinePitchRetriever(network.eval(), compute, **parts)
    finder = load_finder(path, compute)
    return DenseRetriever(network.eval(), compute, finder, most_tiles=description["most_tiles"], **parts)


def load_finder(path: Path, compute: Compute | None = None) -> Finder:
    """Load the finder from a model file or a run's folder, of either a finder or a whole dense retriever."""
    tensors, description = load_model(find_model(user_path(path)))
    if "finder" not in description:
        raise ValueError(f"{path} holds no finder: give a run of the notebook `finder`")
    network = FinderNetwork(**{"knows_print": False} | description["finder"])
    network.load_state_dict(under("finder", tensors))
    return (Finder if network.print_head else EarlyFinder)(network, compute or choose_compute())
