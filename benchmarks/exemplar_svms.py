"""Time wrlib's exemplar SVMs on the test pages of `hands`, against one scikit-learn LinearSVC for each page."""

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from timing import in_turns, seconds

from wrlib.datasets.writer_sets import load_writer_set
from wrlib.metrics import retrieval_scores
from wrlib.pages.collections import writers_of
from wrlib.retrieval.retriever import embed_collection
from wrlib.retrieval.sift_vlad import ExemplarSvms, SiftVlad


def main() -> None:
    data = load_writer_set("hands", validation_share=0)
    retriever = SiftVlad()
    retriever.fit(data.train)
    negatives, pages = (embed_collection(retriever, part).embeddings for part in (data.train, data.tests[""]))
    labels, stock = [1] + [0] * len(negatives), []

    def one_each() -> None:
        for page in pages:
            svm = LinearSVC(C=1000, class_weight="balanced").fit(np.vstack([page, negatives]), labels)
            stock.append(normalize(svm.coef_)[0])

    theirs, ours = seconds(one_each), in_turns({"": lambda: ExemplarSvms(negatives)(pages)}, 5)[""]
    maps = [
        retrieval_scores(rows, writers_of(data.tests[""])).map
        for rows in (stock, ExemplarSvms(negatives)(pages))
    ]
    print(
        f"LinearSVC {theirs:.1f} s, mAP {maps[0]:.2%}; wrlib {ours:.3f} s, mAP {maps[1]:.2%}: {theirs / ours:.0f}×"
    )


if __name__ == "__main__":
    main()
