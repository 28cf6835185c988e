"""Quality, flicker and detection."""
