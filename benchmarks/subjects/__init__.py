"""What a benchmark measures: a model or a bundle, and its graphs."""
