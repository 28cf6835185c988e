"""Frames in files: images, videos and paired folders. A frame in the vehicle passes through none of this."""
