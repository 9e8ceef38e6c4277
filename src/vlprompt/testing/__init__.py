"""Checking that a method works everywhere that the shipped ones do."""

from vlprompt.testing.checks import CHECKS, check_method

__all__ = ["CHECKS", "check_method"]
