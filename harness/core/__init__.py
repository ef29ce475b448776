"""The vocabulary: values, cases, expectations, verdicts and traits."""
