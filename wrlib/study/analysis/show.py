"""Prose, tables and captions for summary notebooks. What they display goes into the report."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from statistics import fmean, stdev

import pandas as pd
from IPython.display import HTML, Markdown, display

from wrlib.study.analysis.captions import caption_text
from wrlib.study.analysis.matched_runs import Measure, Pair, gain, rates_differ, with_all_seeds
from wrlib.study.analysis.verdicts import HOLDS, NOT_RUN, UNTESTABLE, VERDICTS, Claim, describe
from wrlib.study.results import Result

# In the page itself, so that JupyterLab shows them too.
_BADGE = '<b style="padding: 0 .4em; border-radius: .3em; color: #fff; background: {}; display: inline-block">{}</b>'
_COLOURS = dict(zip(VERDICTS, ("#17692f", "#b3261e", "#8a5a00", "#5f6368", "#5f6368"), strict=True))


def text(markdown: str) -> None:
    display(Markdown(markdown))


def table(rows: dict | Sequence[dict], runs: Sequence[Result] = (), note: str = "", folded: str = "") -> None:
    """`runs` and `note` make the caption. With `folded`, the table opens on a click on those words.

    Empty columns are left out. The report also writes the table as LaTeX and CSV.
    """
    frame = pd.DataFrame(rows, dtype=object).map(_cell_text).rename(columns=str)
    frame = frame.loc[:, (frame != "").any()]
    if frame.empty:
        text("*Not run.*")
        return
    cells, kind = frame.map(escape).rename(columns=escape), None
    if "verdict" in frame and frame["verdict"].isin(VERDICTS).all():
        cells["verdict"], kind = [_badge(verdict, verdict) for verdict in frame["verdict"]], "claims"
    html = cells.to_html(index=False, border=0, justify="left", escape=False, classes=kind)
    words = caption_text(runs, note)
    html = f'<div class="scrolls">{html}</div>{_caption(words)}'
    notes = {"columns": list(frame), "rows": frame.to_numpy().tolist(), "caption": words, "folded": folded}
    html = f"<details><summary>{escape(folded)}</summary>{html}</details>" if folded else html
    display(HTML(html), metadata={"wrlib": notes})


def tally(paper: str, judged: Sequence[Claim]) -> None:
    """How many claims got each verdict. The report puts it at its top."""
    counts = Counter(claim.verdict for claim in judged)
    badges = (_badge(verdict, f"{verdict}: {counts[verdict]}") for verdict in VERDICTS if counts[verdict])
    html = f'<p class="tally">{escape(paper)}, {len(judged)} claims:<br>{" ".join(badges)}</p>'
    display(HTML(html), metadata={"wrlib": {"headline": True}})


def claims(
    judged: Sequence[Claim],
    runs: Sequence[Result] = (),
    note: str = "",
    beside: Mapping[str, Sequence[Claim]] | None = None,
) -> None:
    """`beside` has the same claims, as judged by other measures."""
    rows, beside = [_claim_row(number, claim) for number, claim in enumerate(judged, 1)], beside or {}
    for index, row in enumerate(rows if beside else []):
        others = {name: own[index].verdict for name, own in beside.items()}
        differing = [f"{name}: {verdict}" for name, verdict in others.items() if verdict != row["verdict"]]
        agreed = "" if row["verdict"] in (NOT_RUN, UNTESTABLE) else "the same verdict by every measure"
        row["by the other measures"] = "; ".join(differing) or agreed
    table(rows, runs, note)
    for title, own in {
        "of each claim": judged,
        **{f"by {name}": own for name, own in beside.items()},
    }.items():
        ran = [(number, claim) for number, claim in enumerate(own, 1) if claim.verdict != NOT_RUN]
        if parts := [_claim_row(number, part) for number, claim in ran for part in claim.parts or [claim]]:
            table(parts, folded=f"Every part {title}")


def changes(pairs_by_name: Mapping[str, Sequence[Pair]], measure: Measure) -> None:
    """A row for each change that ran: its score, that of its matched runs, and the difference."""
    rows, runs = [], []
    for name, pairs in pairs_by_name.items():
        if pairs:
            changed, plain = (with_all_seeds(side) for side in zip(*pairs, strict=True))
            scores = {"with": mean_sd(map(measure.of, changed)), "without": mean_sd(map(measure.of, plain))}
            rows.append({"change": name} | scores | {"difference": gain_text(pairs, measure)})
            runs += changed + plain
    table(rows, runs, f"{measure} in percent, with 95% intervals")


def gain_text(pairs: Sequence[Pair], measure: Measure) -> str:
    """What a change gains, with a warning where the learning rate changed with it."""
    if not (difference := gain(pairs, measure)):
        return ""
    rates = dict.fromkeys(
        " against ".join(str(run.parameters.get("learning_rate")) for run in pair)
        for pair in filter(rates_differ, pairs)
    )
    return "; the learning rate differs too: ".join([describe(difference), *rates])


def caption(runs: Sequence[Result], note: str = "") -> None:
    """Say what a figure rests on: data, budget, seeds and hardware."""
    display(HTML(_caption(caption_text(runs, note))))


def mean_sd(fractions: Iterable[float]) -> str:
    """In percent. The standard deviation divides by n − 1, and needs two values."""
    values = [100 * fraction for fraction in fractions]
    if not values:
        return ""
    return f"{fmean(values):.1f}" + (f"\xa0±\xa0{stdev(values):.1f}" if len(values) > 1 else "")


def score(runs: Sequence[Result], name: str) -> str:
    return mean_sd(run.scores[name] for run in runs if name in run.scores)


def top1_map(runs: Sequence[Result], prefix: str = "") -> str:
    """Both means, without their spread."""
    scored = [run.scores for run in runs if f"{prefix}map" in run.scores]
    means = (100 * fmean(scores[prefix + name] for scores in scored) for name in ("top1", "map"))
    return " / ".join(f"{mean:.1f}" for mean in means) if scored else ""


def _claim_row(number: int, claim: Claim) -> dict[str, str]:
    held = sum(part.verdict == HOLDS for part in claim.parts)
    count = f"Parts that hold: {held} of {len(claim.parts)}. " * (
        len(claim.parts) > 1 and bool(claim.measured)
    )
    return {
        "claim": str(number),
        "the paper says": claim.paper_says,
        "verdict": claim.verdict,
        "measured": count + claim.measured,
    }


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        return "" if pd.isna(cell) else f"{cell:.6g}"
    return "" if cell is None else str(cell)


def _badge(verdict: str, words: str) -> str:
    return _BADGE.format(_COLOURS[verdict], words)


def _caption(words: str) -> str:
    return f'<p class="caption">{escape(words)}</p>' if words else ""
