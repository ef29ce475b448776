"""Normalizations, softmax and losses."""
