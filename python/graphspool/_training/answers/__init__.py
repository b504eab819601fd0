"""What `predict` writes, for each kind of task."""
