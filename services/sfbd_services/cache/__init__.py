"""The sample cache: one slot for each noisy image."""
