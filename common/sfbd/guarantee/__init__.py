"""`--epsilon`: differential privacy for each person. docs/epsilon.md has the argument."""
