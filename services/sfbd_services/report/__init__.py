"""RUN/report.html: the run's curves and samples, in one file that needs nothing else."""
