"""The audit: its hash chains, its writer, and searches and sums over it."""
