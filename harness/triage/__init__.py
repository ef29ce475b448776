"""Whether a failure is one that is known already, or a new finding."""
