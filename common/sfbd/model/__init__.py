"""A trained model, its files and its card."""
