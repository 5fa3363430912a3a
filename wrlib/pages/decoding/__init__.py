"""The parts of `scans.read_scan`: from a file of any format to 8-bit pixels."""
