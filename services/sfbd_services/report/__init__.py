"""A run, for people: its status on a terminal, and its curves and samples in RUN/report.html."""
