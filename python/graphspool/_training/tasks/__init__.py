"""The tasks. Each says what the seeds are, what is hidden, the model, the loss and the metrics."""
