"""Prose, tables and captions for the summary notebooks. Whatever these functions display goes into the report."""

import re
from collections.abc import Iterable, Sequence
from html import escape
from math import isfinite
from statistics import fmean, stdev

import pandas as pd
from IPython.display import HTML, Markdown, display

from wrlib.metrics.intervals import Difference
from wrlib.study.analysis.verdicts import VERDICTS
from wrlib.study.results import Result, cells

# The style is inline, so that JupyterLab shows the colours too.
BADGE = '<b style="padding: 0 .4em; border-radius: .3em; color: #fff; background: {}; display: inline-block">{}</b>'
COLOURS = dict(zip(VERDICTS, ("#17692f", "#b3261e", "#8a5a00", "#1f5f99", "#5f6368"), strict=True))
# Besides the length of training, a caption lists these parameters under "Budget".
BUDGET = {
    "batch_size": "batches of {}",
    "patches": "{} patches a view",
    "width": "width {}",
    "side": "{} pixels",
}


def text(markdown: str) -> None:
    display(Markdown(markdown))


def table(
    rows: dict | Sequence[dict],
    runs: Sequence[Result] = (),
    note: str = "",
    folded: str = "",
    claims: Sequence[dict] = (),
    best: Sequence[Sequence[str]] = (),
) -> None:
    """Show a table without its empty columns. The report also offers it as LaTeX and CSV.

    The caption is `note`, followed by the data, budget, seeds and hardware of the `runs`. With `folded`, the table
    is hidden until the reader clicks on that text.

    In each group of columns in `best`, the highest score is set in bold. `claims` are the rows of claims.csv.
    """
    frame = pd.DataFrame(rows, dtype=object).map(_cell_text).rename(columns=str)
    frame = frame.loc[:, (frame != "").any()]
    if frame.empty:
        return
    cells, kind = frame.map(escape).rename(columns=escape), None
    bold = [place for columns in best for place in _highest(frame, columns)]
    for place in bold:
        cells.iat[place] = f"<b>{cells.iat[place]}</b>"
    if "verdict" in frame and frame["verdict"].isin(VERDICTS).all():
        cells["verdict"], kind = [BADGE.format(COLOURS[word], word) for word in frame["verdict"]], "claims"
    html = cells.to_html(index=False, border=0, justify="left", escape=False, classes=kind)
    html = f'<div class="scrolls">{html}</div>{_caption_html(runs, note)}'
    html = f"<details><summary>{escape(folded)}</summary>{html}</details>" if folded else html
    words = caption_text(runs, note)
    notes: dict = {
        "columns": list(frame),
        "rows": frame.to_numpy().tolist(),
        "caption": words,
        "folded": folded,
        "bold": bold,
    }
    display(HTML(html), metadata={"wrlib": notes | ({"claims": claims} if claims else {})})


def caption(runs: Sequence[Result], note: str = "") -> None:
    """Show the caption of the figure above: `note`, and the data, budget, seeds and hardware of the `runs`."""
    display(HTML(_caption_html(runs, note)))


def caption_text(runs: Sequence[Result], note: str = "") -> str:
    parts = [note.rstrip(".")] if note else []
    if runs:
        parts += [
            f"Data: {_distinct(run.data for run in runs)}",
            f"Budget: {_budgets(runs)}",
            f"Seeds: {seeds_of(runs)} for each setting",
            f"Hardware: {_distinct(run.device for run in runs)}",
        ]
    return ". ".join(parts) + "." * bool(parts)


def seeds_of(runs: Sequence[Result]) -> str:
    """Say how many seeds each setting has, such as "3" or "2 to 5"."""
    counts = sorted(len(cell) for cell in cells(runs))
    return " to ".join(map(str, dict.fromkeys(counts[:1] + counts[-1:])))


def trained_for(run: Result) -> str:
    """Say how long a run trained, such as "400 steps"."""
    given = run.parameters
    unit = "epochs" if given.get("epochs") else "steps"
    length = f"{given[unit] * given.get('stretch', 1)} {unit}"
    return f"until validation stops improving (at most {length})" if given.get("patience") else length


def mean_sd(fractions: Iterable[float]) -> str:
    """Format the mean in percent, with the sample standard deviation if there are two values or more."""
    values = [100 * fraction for fraction in fractions]
    if not values:
        return ""
    return f"{fmean(values):.1f}" + (f"\xa0±\xa0{stdev(values):.1f}" if len(values) > 1 else "")


def score(runs: Sequence[Result], name: str) -> str:
    """Format one score as its mean and standard deviation over the runs that have it."""
    return mean_sd(run.scores[name] for run in runs if name in run.scores)


def top1_map(runs: Sequence[Result], prefix: str = "") -> str:
    """Format the means of both scores, as in "91.2 / 88.0"."""
    scored = [run.scores for run in runs if f"{prefix}map" in run.scores]
    means = (100 * fmean(scores[prefix + name] for scores in scored) for name in ("top1", "map"))
    return "\xa0/\xa0".join(f"{mean:.1f}" for mean in means) if scored else ""


def points(fraction: float) -> str:
    return f"{100 * fraction:+.1f}".replace("-", "−")


def interval(difference: Difference | None) -> str:
    """Format a difference in points, with its interval if it has one, as in "+1.6 [+1.2, +2.1]"."""
    if difference is None:
        return ""
    bounds = f" [{points(difference.low)},\xa0{points(difference.high)}]" if isfinite(difference.low) else ""
    return points(difference.mean) + bounds


def listed(words: Sequence[str]) -> str:
    """Join words as a sentence does: "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def as_heading(name: str) -> str:
    """Return a user's name for a method as Markdown that shows it unchanged, but for a leading "The"."""
    return re.sub(r"[*_`\[\]\\]", r"\\\g<0>", re.sub("^the ", "The ", name))


def _budgets(runs: Sequence[Result]) -> str:
    trained = [
        ", ".join(
            [
                trained_for(run),
                *(w.format(run.parameters[p]) for p, w in BUDGET.items() if run.parameters.get(p)),
            ]
        )
        for run in runs
        if run.parameters.get("steps")
    ]
    others = dict.fromkeys(
        "runs of 0 steps" if "steps" in run.parameters else run.notebook
        for run in runs
        if not run.parameters.get("steps")
    )
    whose = f" for {', '.join(others)}" if trained else " in these runs"
    return _distinct(trained + [f"no training by gradient{whose}"] * bool(others))


def _distinct(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(texts))


def _highest(frame: pd.DataFrame, columns: Sequence[str]) -> list[tuple[int, int]]:
    """Return the row and column of each cell of these columns that starts with their highest number."""
    numbers = {
        (row, column): float(number[0])
        for column, name in enumerate(frame)
        for row, cell in enumerate(frame[name])
        if name in columns and (number := re.match(r"[\d.]+", cell))
    }
    return [place for place, number in numbers.items() if number == max(numbers.values())]


def _cell_text(cell: object) -> str:
    if isinstance(cell, float):
        return "" if pd.isna(cell) else f"{cell:.6g}"
    return "" if cell is None else str(cell)


def _caption_html(runs: Sequence[Result], note: str) -> str:
    """Return a caption that shows the note, with the runs' data, budget, seeds and hardware folded below it."""
    html = f'<p class="caption">{escape(caption_text([], note))}</p>' if note else ""
    if runs:
        summary = "<summary>Data, budget, seeds and hardware</summary>"
        html += f'<details class="caption">{summary}{escape(caption_text(runs))}</details>'
    return html
