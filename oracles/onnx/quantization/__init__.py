"""Operators on quantized and packed numbers."""
