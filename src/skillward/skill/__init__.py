"""The skill format, without I/O."""
