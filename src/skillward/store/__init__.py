"""The database, the audit chain and the byte cache."""
