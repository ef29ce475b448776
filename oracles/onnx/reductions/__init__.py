"""Operators that fold or order the elements along some axes."""
