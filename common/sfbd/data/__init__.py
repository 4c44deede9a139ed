"""Corruption, the dataset format and the pool."""
