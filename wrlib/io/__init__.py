"""What the other packages need of the machine: files, downloads, threads, plug-ins, the device and SLURM."""
