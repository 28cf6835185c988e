"""What a user asks of a build: its options, and the job that they come to once they are checked."""
