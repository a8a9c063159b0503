"""Folders and git repositories as a catalog."""
