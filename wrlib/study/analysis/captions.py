"""What a table or figure rests on, in words: its data, budget, seeds and hardware."""

from collections.abc import Iterable, Sequence

from wrlib.study.results import Result, cells

# The parameters that make up a run's budget, and how a caption names them.
BUDGET = {
    "steps": "{} steps",
    "batch_size": "batches of {}",
    "patches": "{} patches a view",
    "width": "width {}",
}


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
    """How many each setting has: "3", or "2 to 5"."""
    counts = sorted(len(cell) for cell in cells(runs))
    return " to ".join(map(str, dict.fromkeys(counts[:1] + counts[-1:])))


def trained_for(run: Result) -> str:
    """A label for the length of its training: "400 steps", or "with patience"."""
    return "with patience" if run.parameters.get("patience") else f"{run.parameters[_unit(run)]} {_unit(run)}"


def _unit(run: Result) -> str:
    return "epochs" if run.parameters.get("epochs") else "steps"


def _budgets(runs: Sequence[Result]) -> str:
    trained = [_budget(run) for run in runs if run.parameters.get("steps")]
    others = dict.fromkeys(
        "runs of 0 steps" if "steps" in run.parameters else run.notebook
        for run in runs
        if not run.parameters.get("steps")
    )
    whose = f" for {', '.join(others)}" if trained else ""
    return _distinct(trained + [f"no training by gradient{whose}"] * bool(others))


def _budget(run: Result) -> str:
    given, unit = run.parameters, _unit(run)
    length = f"{given[unit] * given.get('stretch', 1)} {unit}"
    if patience := given.get("patience"):
        waits = "epochs" if unit == "epochs" else f"validations, one every {given['validate_every']} steps"
        length = f"until validation stops improving (a patience of {patience} {waits}; at most {length})"
    sizes = [words.format(given[name]) for name, words in BUDGET.items() if name in given and name != "steps"]
    return ", ".join([length, *sizes])


def _distinct(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(texts))
