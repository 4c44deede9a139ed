"""Other people's files: readers, labels, scales and repeats."""
