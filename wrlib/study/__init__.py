"""Parameter grids, their runner, run folders and the report."""
