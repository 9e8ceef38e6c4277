"""Settings: their keys, how files and flags merge, and the recipes."""
