"""Operators that treat each element alone."""
