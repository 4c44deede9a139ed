"""The evaluator: measures the published weights."""
