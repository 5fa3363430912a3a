"""The ten claims of Mattick et al., each judged from a study's runs. The first four need only its main grid."""

from wrlib.study.analysis.differences import compare
from wrlib.study.analysis.matched_runs import Measure, matched_runs
from wrlib.study.analysis.verdicts import MARGIN, Claim, all_of, no_better
from wrlib.study.papers.mattick import ablations
from wrlib.study.papers.mattick.baseline import doubt_about, two_stage_runs
from wrlib.study.papers.mattick.floors import doubt_about_network, first_does_not_lead, first_leads
from wrlib.study.results import Result, Study, best_by_validation

LEARNED = ["netvlad", "transformer"]
LOSSES = ["cross_entropy", "vicreg", "infonce", "mixed_infonce", "triplet"]


def aggregator_claims(study: Study, measure: Measure) -> list[Claim]:
    return [
        simple_pipelines_win(study, measure),
        transformer_beats_netvlad(study, measure),
        vicreg_is_best(study, measure),
        mixing_does_not_help(study, measure),
        ablations.three_layers_are_better(study, measure),
        ablations.morphology_does_not_help(study, measure),
        all_of(
            "Triplet is the worst loss, the most stable across ablations, and the cheapest.",
            [
                *triplet_is_worst(study, measure),
                *ablations.triplet_is_stable(study, measure),
                ablations.triplet_is_cheap(study),
            ],
        ),
        ablations.alpha_leaves_zero(study),
        ablations.enough_patches(study, measure.score),
        ablations.dip_comes_from_order(study, measure.score),
    ]


def simple_pipelines_win(study: Study, measure: Measure) -> Claim:
    """Mean pooling is compared like for like, over all losses. NetRVLAD meets each aggregator's best loss."""
    mean, two_stage, parts = study.select(grid="main", aggregator="mean"), two_stage_runs(study), []
    for aggregator in LEARNED:
        pairs = matched_runs(study.select(grid="main", aggregator=aggregator), mean, "aggregator")
        what = f"{aggregator} − mean pooling, {ablations.losses_of(pairs)}"
        parts.append(
            first_does_not_lead(f"{aggregator} does not beat mean pooling", what, pairs, study, measure)
        )
    for aggregator in LEARNED:
        says, runs = (
            f"{aggregator} does not beat two-stage NetRVLAD",
            _with_best_loss(study, aggregator, measure),
        )
        if runs and two_stage:
            what = f"{aggregator} with {runs[0].parameters['loss']} − two-stage NetRVLAD"
            difference = compare(runs, two_stage, measure.score, measure.prefix)
            leads = difference.mean > MARGIN
            doubt = doubt_about(two_stage, study) if leads else doubt_about_network(runs, study, measure)
            parts.append(no_better(says, what, difference, doubt=doubt))
        else:
            parts.append(Claim(says))
    return all_of("No learned aggregator beats mean pooling, or the two-stage NetRVLAD.", parts)


def transformer_beats_netvlad(study: Study, measure: Measure) -> Claim:
    transformer, netvlad = (study.select(grid="main", aggregator=name) for name in ("transformer", "netvlad"))
    pairs = matched_runs(transformer, netvlad, "aggregator")
    what = f"transformer − netvlad, {ablations.losses_of(pairs)}"
    return first_leads("The Transformer beats NetVLAD.", what, pairs, study, measure)


def vicreg_is_best(study: Study, measure: Measure) -> Claim:
    parts = [
        first_leads(
            f"With {aggregator}, vicreg beats {loss}",
            f"vicreg − {loss}, with {aggregator}",
            _loss_pairs(study, [aggregator], "vicreg", loss),
            study,
            measure,
        )
        for aggregator in LEARNED
        for loss in LOSSES
        if loss != "vicreg"
    ]
    return all_of("VICReg is the best loss, with NetVLAD and with the Transformer.", parts)


def mixing_does_not_help(study: Study, measure: Measure) -> Claim:
    parts = [
        first_does_not_lead(
            f"With {aggregator}, mixing does not help",
            f"mixed_infonce − infonce, with {aggregator}",
            _loss_pairs(study, [aggregator], "mixed_infonce", "infonce"),
            study,
            measure,
        )
        for aggregator in LEARNED
    ]
    return all_of("Mixing writers does not help InfoNCE.", parts)


def triplet_is_worst(study: Study, measure: Measure) -> list[Claim]:
    return [
        first_leads(
            f"triplet is worse than {loss}",
            f"{loss} − triplet, mean of the learned aggregators",
            _loss_pairs(study, LEARNED, loss, "triplet"),
            study,
            measure,
        )
        for loss in LOSSES
        if loss != "triplet"
    ]


def _with_best_loss(study: Study, aggregator: str, measure: Measure) -> list[Result]:
    runs = study.select(grid="main", aggregator=aggregator)
    return runs and best_by_validation(runs, "loss", f"val_{measure.prefix}map")


def _loss_pairs(study: Study, aggregators: list[str], loss: str, other: str) -> list[tuple[Result, Result]]:
    first, second = (study.select(grid="main", aggregator=aggregators, loss=name) for name in (loss, other))
    return matched_runs(first, second, "loss")
