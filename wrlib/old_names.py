"""The import paths of earlier releases. They go on working through these tables, and wrlib never uses them."""

import importlib
import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# Old module -> today's, both under `wrlib`. Importing the old one gives the same module object.
MOVED = {
    "data.archives": "io.archives",
    "data.choices": "io.choices",
    "data.clamm": "datasets.clamm",
    "data.class_folders": "datasets.class_folders",
    "data.class_sets": "datasets.class_sets",
    "data.collections": "pages.collections",
    "data.crossed": "datasets.synthetic.crossed",
    "data.download": "io.download",
    "data.fetch": "datasets.fetch",
    "data.files": "io.files",
    "data.hands": "datasets.hands",
    "data.hisdb": "datasets.hisdb",
    "data.historical_wi": "datasets.historical_wi",
    "data.ink": "pages.ink",
    "data.kmnist": "datasets.kmnist",
    "data.labels": "pages.labels",
    "data.layout_labels": "pages.label_images",
    "data.layout_sets": "datasets.layout_sets",
    "data.line_pitch": "pages.line_pitch",
    "data.morphology": "sampling.morphology",
    "data.outputs": "io.outputs",
    "data.patches": "sampling.patches",
    "data.pictures": "sampling.pictures",
    "data.regions": "pages.layout_files",
    "data.scans": "pages.scans",
    "data.side_by_side": "io.parallel",
    "data.synthetic": "datasets.synthetic.handwriting",
    "data.synthetic_letters": "datasets.synthetic.letters",
    "data.synthetic_sets": "datasets.synthetic.sets",
    "data.synthetic_tasks": "datasets.synthetic.tasks",
    "data.text_areas": "pages.text_areas",
    "data.windows": "sampling.windows",
    "data.writer_sets": "datasets.writer_sets",
    "data.writing": "pages.writing",
    "retrieval.passes": "retrieval.test_time_augmentation",
    "study.ablation_claims": "study.papers.mattick.ablations",
    "study.aggregator_claims": "study.papers.mattick.claims",
    "study.arms": "study.papers.studer.arms",
    "study.claims": "study.analysis.verdicts",
    "study.dense_steps": "study.steps.dense",
    "study.kinds": "study.parameter_types",
    "study.patch_steps": "study.steps.patches",
    "study.plots": "study.analysis.plots",
    "study.pretraining_claims": "study.papers.studer.claims",
    "study.published": "study.papers.studer.published",
    "study.rate_search": "study.steps.rate_search",
    "study.retrieval_plots": "study.analysis.retrieval_plots",
    "study.scoring": "study.steps.scoring",
    "study.show": "study.analysis.show",
    "study.twins": "study.analysis.matched_runs",
    "training.checkpoints": "io.model_files",
    "training.compute": "io.compute",
    "training.plugins": "io.plugins",
    "training.prediction": "retrieval.prediction",
    "training.views": "sampling.views",
}
# Today's module -> a name that it once had -> where that thing is now.
RENAMED = {
    "cli": {
        "copy": "cli.study_commands:copy",
        "count": "cli.flags:count",
        "evaluate": "cli.evaluate_command:evaluate",
        "fetch": "cli.study_commands:fetch",
        "index": "cli.search_commands:index",
        "rectangle": "cli.flags:rectangle",
        "report": "cli.study_commands:report",
        "run": "cli.study_commands:run",
        "search": "cli.search_commands:search",
    },
    "io.parallel": {"side_by_side": "io.parallel:parallel_map"},
    "metrics.retrieval": {
        name: f"metrics.ranks:{name}" for name in ("SOFT_K", "HARD_K", "expected_precision")
    },
    "pages.collections": {
        "match_rows": "pages.label_files.matching:match_rows",
        "LABEL_FILES": "pages.labelling:LABEL_FILES",
    },
    "pages.labels": {"MAX_BYTES": "pages.label_files.tables:MAX_BYTES"},
    "pages.layout_files": {"MAX_BYTES": "pages.layout_outlines:MAX_BYTES"},
    "pages.scans": {
        "IMAGE_SUFFIXES": "pages.decoding.formats:IMAGE_SUFFIXES",
        "PDF_DPI": "pages.decoding.pdf_pages:PDF_DPI",
    },
    "retrieval.evaluate": {"METHODS": "retrieval.methods:METHODS"},
    "search.indexing": {name: f"search.encoding:{name}" for name in ("Encoded", "ToRead")},
    "study.analysis.show": {"BUDGET": "study.analysis.captions:BUDGET"},
    "study.steps.scoring": {"compare": "study.analysis.differences:compare"},
    "study.steps.dense": {"without_blank_pages": "study.steps.dense_pages:without_blank_pages"},
    "study.analysis.matched_runs": {
        "twins": "study.analysis.matched_runs:matched_runs",
        "twin_pairs": "study.analysis.matched_runs:matched_pairs",
    },
}


class OldNames:
    """The import hook that serves both tables."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        if package != "wrlib":
            return None
        if inner == "data":  # a package that held only modules which have moved
            return ModuleSpec(name, None, is_package=True)
        if inner in MOVED:
            return ModuleSpec(name, _Moved(name, ""))
        if inner in RENAMED and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _WithOldNames(name, spec.origin)
            return spec
        return None


class _Moved(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        sys.modules[self.name] = importlib.import_module(f"wrlib.{MOVED[self.name.removeprefix('wrlib.')]}")


class _WithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        renamed = RENAMED[self.name.removeprefix("wrlib.")]

        def old_name(name: str) -> Any:
            if name not in renamed:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            return pkgutil.resolve_name(f"wrlib.{renamed[name]}")

        vars(module)["__getattr__"] = old_name
        super().exec_module(module)
