"""Exemplar SVMs for the test pages of `hands`, beside one scikit-learn LinearSVC each."""

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from timing import in_turns, seconds

from wrlib.datasets.writer_sets import load_writer_set
from wrlib.metrics import retrieval_scores
from wrlib.pages.collections import writers_of
from wrlib.retrieval import sift_vlad
from wrlib.retrieval.sift_vlad import exemplar_svms


def main() -> None:
    data = load_writer_set("hands", validation_share=0)
    centres = sift_vlad.fit_centres(sift_vlad.sample_descriptors(data.train, 100_000, 0), 100)
    negatives, pages = (sift_vlad.encode_pages(part, centres) for part in (data.train, data.tests[""]))
    labels, stock = [1] + [0] * len(negatives), []

    def one_each() -> None:
        for page in pages:
            svm = LinearSVC(C=1000, class_weight="balanced").fit(np.vstack([page, negatives]), labels)
            stock.append(normalize(svm.coef_)[0])

    theirs, ours = seconds(one_each), in_turns({"": lambda: exemplar_svms(pages, negatives)}, 5)[""]
    maps = [
        retrieval_scores(rows, writers_of(data.tests[""])).map
        for rows in (stock, exemplar_svms(pages, negatives))
    ]
    print(
        f"LinearSVC {theirs:.1f} s, mAP {maps[0]:.2%}; wrlib {ours:.3f} s, mAP {maps[1]:.2%}: {theirs / ours:.0f}×"
    )


if __name__ == "__main__":
    main()
