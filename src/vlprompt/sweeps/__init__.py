"""Planning a protocol's jobs, and running them here or on Slurm."""
