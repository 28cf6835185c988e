"""Writing a bundle, whole or not at all, and telling the user what is in it."""
