"""The database: versions, decisions, held bytes, tokens and the audit."""
