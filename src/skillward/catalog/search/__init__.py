"""Rank the skills of a catalog for a query."""
