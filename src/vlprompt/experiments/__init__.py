"""Whole protocols: planning, running and reporting them."""
