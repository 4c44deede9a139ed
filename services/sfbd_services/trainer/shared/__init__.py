"""All that the training thread shares with the others, apart from the task boards."""
