"""The parts of `graphspool.inference.layerwise`."""
