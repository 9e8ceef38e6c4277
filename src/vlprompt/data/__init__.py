"""Samples, splits, views and the feature cache."""
