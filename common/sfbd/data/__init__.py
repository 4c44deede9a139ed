"""Image readers, corruption and the dataset format."""
