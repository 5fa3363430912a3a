"""What the summary notebooks use to compare finished runs: differences, verdicts, tables and plots."""
