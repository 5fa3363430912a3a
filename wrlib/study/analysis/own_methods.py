"""The runs of the notebook `retriever`, for summaries that put them beside the built-in methods."""

from collections.abc import Mapping, Sequence

from wrlib.study.analysis.differences import compare
from wrlib.study.analysis.matched_runs import measures
from wrlib.study.analysis.verdicts import describe
from wrlib.study.results import Result, Study, grouped, told_apart


def own_methods(study: Study) -> dict[str, list[Result]]:
    """Each method's runs, one for each seed, under a name that includes whatever sets them apart."""
    runs = told_apart(study.labelled().select(notebook="retriever"), "method")
    return {name: own for (name,), own in grouped(runs, "method").items()}


def differences(
    methods: Mapping[str, list[Result]], others: Sequence[tuple[str, list[Result], str]]
) -> list[dict]:
    """Table rows: each method minus each of the `others` (name, runs, stage) that was scored on the same pages."""
    rows = []
    for name, own in methods.items():
        for other, runs, stage in others:
            if runs is not own and len({run.parameters["data"] for run in own + runs}) == 1:
                rows.append({"method": name, "minus": other})
                for measure in measures(own + runs, ["map"]):
                    difference = compare(own, runs, "map", measure.prefix, stage + measure.prefix)
                    rows[-1][str(measure)] = describe(difference)
    return rows
