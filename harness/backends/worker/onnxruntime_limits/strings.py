"""Limits of the string operators."""

LIMITS = [
    # It takes letter case from the system's locales, and asks for the missing one to be installed.
    (r"Failed to construct locale with name", "locale not installed"),
]
