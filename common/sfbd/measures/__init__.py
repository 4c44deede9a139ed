"""What `quality` and `privacy` both measure with: features, distances and a classifier."""
