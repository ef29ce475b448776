"""Operators that draw at random."""
