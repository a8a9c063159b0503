"""The audit: its hash chains, and searches and sums over it."""
