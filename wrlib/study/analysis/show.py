"""Prose, tables and captions for summary notebooks. What they display goes into the report."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from statistics import fmean, stdev

import pandas as pd
from IPython.display import HTML, Markdown, display

from wrlib.study.analysis.matched_runs import Measure, Pair, gain
from wrlib.study.analysis.verdicts import NOT_RUN, Claim, describe
from wrlib.study.results import Result

# The parameters that make up a run's budget, and how a caption names them.
BUDGET = {
    "steps": "{} steps",
    "batch_size": "batches of {}",
    "patches": "{} patches a view",
    "width": "width {}",
}


def text(markdown: str) -> None:
    display(Markdown(markdown))


def table(rows: dict | Sequence[dict], runs: Sequence[Result] = (), note: str = "", folded: str = "") -> None:
    """`runs` and `note` make the caption. With `folded`, the table opens on a click on those words."""
    frame = pd.DataFrame(rows)
    if frame.empty:
        text("*Not run.*")
        return
    html = f'<div class="scrolls">{frame.to_html(index=False, border=0, na_rep="", justify="left")}</div>'
    display(HTML(f"<details><summary>{escape(folded)}</summary>{html}</details>" if folded else html))
    if runs or note:
        caption(runs, note)


def claims(judged: Sequence[Claim], runs: Sequence[Result] = (), note: str = "") -> None:
    def row(claim: Claim) -> dict[str, str]:
        return {"the paper says": claim.paper_says, "measured": claim.measured, "verdict": claim.verdict}

    numbered = list(enumerate(judged, 1))
    table([{"": number} | row(claim) for number, claim in numbered], runs, note)
    parts = [{"": n} | row(part) for n, claim in numbered for part in claim.parts if claim.verdict != NOT_RUN]
    if parts:
        table(parts, folded="Every part of each claim")


def changes(pairs_by_name: Mapping[str, Sequence[Pair]], measure: Measure) -> None:
    """A row for each change that ran: its score, that of its matched run, and the difference."""
    rows = []
    for name, pairs in pairs_by_name.items():
        if difference := gain(pairs, measure):
            changed, plain = (mean_sd(map(measure.of, side)) for side in zip(*pairs, strict=True))
            rows.append(
                {"change": name, "with": changed, "without": plain, "difference": describe(difference)}
            )
    runs = [run for pairs in pairs_by_name.values() for pair in pairs for run in pair]
    table(rows, runs, f"{measure} in percent, with paired 95% intervals")


def caption(runs: Sequence[Result], note: str = "") -> None:
    """Say what a figure rests on: data, budget, seeds and hardware."""
    parts = [note.rstrip(".")] if note else []
    if runs:
        budget = [words.format(values) for name, words in BUDGET.items() if (values := _values(runs, name))]
        parts += [
            f"Data: {'; '.join(dict.fromkeys(run.data for run in runs))}",
            f"Budget: {', '.join(budget) or 'no training by gradient'}",
            f"Seeds: {_values(runs, 'seed')}",
            f"Hardware: {'; '.join(dict.fromkeys(run.device for run in runs))}",
        ]
    display(HTML(f'<p class="caption">{escape(". ".join(parts))}.</p>'))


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


def _values(runs: Sequence[Result], name: str) -> str:
    return ", ".join(map(str, sorted({run.parameters[name] for run in runs if name in run.parameters})))
