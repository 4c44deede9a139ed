"""What the run shows of itself."""
