"""What a reviewer is shown: diffs and notes. Nothing here decides."""
