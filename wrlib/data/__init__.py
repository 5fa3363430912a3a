"""Scans, collections and data sets. Imports nothing else from wrlib."""
