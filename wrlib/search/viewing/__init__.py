"""Write the HTML pages on which the user checks results against the scans.

Each page is a single file that opens offline. Their templates and scripts are in `wrlib/templates/viewer`.
"""
