"""The trainer's side of the flow: tasks, published weights and the cache."""
