"""Comparing runs: matched runs, verdict rules, tables and plots."""
