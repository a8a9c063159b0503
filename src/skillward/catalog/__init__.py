"""What a server offers: the catalog interface, and search over it."""
