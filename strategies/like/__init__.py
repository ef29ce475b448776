"""Cases around the nodes of a user's model."""
