"""The run's job, folder and checkpoints."""
