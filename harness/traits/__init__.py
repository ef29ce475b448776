"""Facts about a case, which triggers are made of."""
