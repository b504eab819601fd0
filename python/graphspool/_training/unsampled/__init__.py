"""The models that sample nothing: a perceptron, with passes over the graph before or after it."""
