"""Whether a model is safe to share."""
