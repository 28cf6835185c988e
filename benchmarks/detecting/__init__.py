"""What a detector gains: the frames, each way of treating them, what it sees in them, and the report."""
