"""What the training thread does on rank 0 alone."""
