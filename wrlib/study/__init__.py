"""The study: from a study file to executed notebooks, their results and one report.

`study_files` reads the YAML, and `grids` expands it into runs. `parameters` checks each run's values, and `identity`
computes the hash that names the run's folder. `runner` executes the unfinished runs, using `execute` and `kernel`.
Inside the notebook, a `Run` (from `runs`) writes the result. `results` reads the folders back, and `report` presents
them. `folders` protects earlier results, `by_hand` handles notebooks that are run interactively, and `private_paths`
keeps the user's paths out of the results.
"""
