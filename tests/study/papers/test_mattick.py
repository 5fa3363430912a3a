from pathlib import Path

import numpy as np

from wrlib.study.analysis.matched_runs import Measure
from wrlib.study.analysis.verdicts import CONTRADICTED, HOLDS, NOT_RUN, UNDECIDED, UNTESTABLE
from wrlib.study.papers.mattick.claims import LOSSES, aggregator_claims
from wrlib.study.results import Result, Study

PLAIN = {"aggregator": "transformer", "layers": 3, "erosion": 0, "dilation": 0, "data": "hands", "seed": 0}


def planted(grid, level, rng, noise, **parameters):
    sums = level + rng.normal(0, noise, 100)
    table = {"writers": "x", "queries": [1] * 100, "map": sums}
    details = {"per_writer": table, "mean_per_writer": table, "scaling": {"writers": [10]}}
    details["history"] = {"layers.0.alpha": [0, level]}
    scores = {"map": sums.mean(), "val_map": sums.mean(), "train_seconds": 1}
    return Result("", "aggregator_loss", [grid], PLAIN | parameters, scores, details)


def aggregator_verdicts(sign, noise=0.01):
    """With a `sign` of 1 every effect is as the paper says, and with -1 it is the opposite."""
    rng, runs = np.random.default_rng(0), []
    by_loss = {"vicreg": 0.1, "infonce": 0.05, "mixed_infonce": 0.02, "cross_entropy": 0, "triplet": -0.1}

    def add(grid, effect, **parameters):
        runs.append(planted(grid, 0.5 + sign * effect, rng, noise, **parameters))

    for aggregator, effect in {"mean": 0.1, "transformer": 0, "netvlad": -0.1}.items():
        for loss in LOSSES:
            add("main", effect + by_loss[loss], aggregator=aggregator, loss=loss)
    add("netrvlad", 0.3)
    for loss, harm in {"vicreg": 0.2, "infonce": 0.1, "triplet": 0.02}.items():
        for factor, value, share in (
            ("layers", 1, 0.5),
            ("layers", 2, 0.3),
            ("erosion", 0.1, 1),
            ("dilation", 0.1, 0.2),
        ):
            add(factor, by_loss[loss] - share * harm, loss=loss, **{factor: value})
    runs += [planted("rezero", 0.2 * (sign > 0), rng, 0, alpha_decay=decay) for decay in (0, 1)]
    return [claim.verdict for claim in aggregator_claims(Study(Path(), {}, runs, {}), Measure())]


def test_planted_effects_hold_and_their_opposites_contradict():
    assert aggregator_verdicts(1) == [HOLDS] * 8 + [NOT_RUN, UNTESTABLE]
    assert aggregator_verdicts(-1) == [CONTRADICTED] * 8 + [NOT_RUN, UNTESTABLE]


def test_noise_decides_nothing_not_even_that_something_does_not_help():
    assert aggregator_verdicts(0.01, noise=0.5)[1:5] == [UNDECIDED] * 4


def test_claims_without_runs_say_so():
    assert {claim.verdict for claim in aggregator_claims(Study(Path(), {}, [], {}), Measure())} == {NOT_RUN}
