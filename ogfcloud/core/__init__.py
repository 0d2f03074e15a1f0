"""What stages are made of: a run and its inputs, labels, fits, the model of a map, and outputs."""
