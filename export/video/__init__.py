"""What a bundle needs for video: the field's graphs, and how well a field suits the model."""
