"""What Slurm and NHC run: the health check, the prolog and the epilog."""
