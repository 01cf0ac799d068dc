"""Training: one driver around a learner, which writes raw logs and measures nothing else."""
