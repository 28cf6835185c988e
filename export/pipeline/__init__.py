"""A build from end to end: the request, the attempts, and writing the bundle."""
