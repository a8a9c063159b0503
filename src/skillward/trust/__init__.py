"""Admission decisions, without I/O."""
