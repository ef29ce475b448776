"""Whether a runtime got a case wrong, and how."""
