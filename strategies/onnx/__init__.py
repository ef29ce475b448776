"""The default domain, with a folder for each family of operators."""
