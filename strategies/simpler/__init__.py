"""The simpler neighbours of a case, for the shrinker to try."""
