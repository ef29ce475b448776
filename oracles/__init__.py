"""What is right: NumPy oracles written from the specification. Private to opdiff."""
