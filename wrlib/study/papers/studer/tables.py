"""The rows of tables II to IV of Studer et al.: our scores, with the published ones beside them."""

from collections.abc import Mapping, Sequence

from wrlib.study.analysis import show
from wrlib.study.analysis.captions import seeds_of
from wrlib.study.analysis.verdicts import p_value, points
from wrlib.study.papers.studer.arms import Arms
from wrlib.study.papers.studer.published import FIGURES, published_cells
from wrlib.study.results import Result

PUBLISHED = "paper: scratch", "paper: pre-trained", "paper: Δ"


def table_rows(own: Sequence[Arms], papers_data: str, beside: Mapping[str, str]) -> list[dict[str, str]]:
    """A row for each of the paper's networks, and then for our others. `beside` gives further scores their headings."""
    published = FIGURES.get(papers_data, {})
    rows = []
    for network in dict.fromkeys([*published, *(arms.network for arms in own)]):
        theirs = published_cells(papers_data, network) if network in published else [""] * 3
        for ours in [_ours(arms, beside) for arms in own if arms.network == network] or [
            {"scratch": "not run"}
        ]:
            rows.append(
                {"network": network} | ours | dict(zip(PUBLISHED, map(_unbroken, theirs), strict=True))
            )
    ours_first = [
        "network",
        "trained",
        "scratch",
        "pre-trained",
        "Δ",
        "seeds",
        *PUBLISHED,
        "scratch, longer",
        *beside,
    ]
    return [{heading: row.get(heading, "") for heading in ours_first} for row in rows]


def training_notes(runs: Sequence[Result]) -> list[str]:
    """Where the training of segmenters departs from the paper's."""
    given = [run.parameters for run in runs if run.notebook == "segmentation"]
    notes = [f"Networks see the pages at {p['scale']:.0%} of their size" for p in given if p["scale"] < 1]
    if any(p["boundary"] == "foreground" for p in given):
        notes.append(
            "Training counts the pixels beside the ink as text, where the paper counts them as background"
        )
    return list(dict.fromkeys(notes))


def input_sizes(own: Sequence[Arms]) -> str:
    """What each network sees at a step. Pre-training may gain more at the size that ImageNet was seen at."""
    networks: dict[str, dict[str, None]] = {}
    for arms in own:
        for run in arms.runs:
            side, batch = run.parameters["side"], run.parameters["batch_size"]
            size = f"{side} × {side} pixels" if side else "the network's usual size"
            networks.setdefault(f"{size} in batches of {batch}", {})[arms.network] = None
    return "Input: " + "; ".join(f"{size} for {', '.join(names)}" for size, names in networks.items())


def _ours(arms: Arms, beside: Mapping[str, str]) -> dict[str, str]:
    row = {
        "trained": arms.trained,
        "scratch": show.score(arms.scratch, arms.score),
        "pre-trained": show.score(arms.pretrained, arms.score),
        "seeds": seeds_of(arms.scratch + arms.pretrained),
    }
    if gain := arms.gain:
        row["Δ"] = points(gain.mean)
        if not gain.writers_only:
            row["Δ"] += f" [{points(gain.low)},\xa0{points(gain.high)}], {_unbroken(p_value(arms.p))}"
    if arms.long:
        row["scratch, longer"] = (
            f"{show.score(arms.long, arms.score)} ({arms.long[0].parameters['stretch']}×)"
        )
    for heading, score in beside.items():
        means = (show.score(side, score).partition("\xa0")[0] for side in (arms.scratch, arms.pretrained))
        row[heading] = " / ".join(filter(None, means))
    return row


def _unbroken(text: str) -> str:
    return text.replace(" ", "\xa0")
