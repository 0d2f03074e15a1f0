"""Spatial folds, tuning, and measures of skill."""
