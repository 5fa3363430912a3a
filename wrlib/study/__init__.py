"""The study: from a study file to executed notebooks, their results and one report.

`study_files` reads the YAML, and `grids` expands it into runs, whose `parameters` are checked and whose
`identity` names their folders. `runner` has each unfinished run executed (`execute`, `kernel`). Inside the
notebook, a `Run` (`runs`) writes the result. `results` reads the folders back, and `report` presents them.
`folders`, `by_hand` and `private_paths` keep results from being lost, misrecorded or leaking paths.
"""
