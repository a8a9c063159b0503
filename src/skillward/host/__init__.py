"""The one place where skills are admitted."""
