"""Four guests as a Slurm cluster, the faults that are planted in its jobs, and the recordings of those."""
