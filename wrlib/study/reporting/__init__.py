"""The parts of a report: its body, its files for citing, and a page for each run."""
