"""What `graphspool train` and `graphspool predict` run."""
