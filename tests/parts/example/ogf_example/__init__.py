"""A package that adds a source, a model and an analysis to ogfcloud."""
