"""What opdiff knows of each operator: its schema, oracle, generator and traits."""
