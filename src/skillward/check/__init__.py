"""Contract checks and the pilot."""
