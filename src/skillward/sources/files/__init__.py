"""Folders and git repositories, scanned into a catalog."""
