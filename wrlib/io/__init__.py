"""System utilities for the other packages: files, downloads, threads, plug-ins, the device and SLURM."""
