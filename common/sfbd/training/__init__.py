"""What a step trains on, its objective, and how the weights move."""
