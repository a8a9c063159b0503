"""What is written outside the home: lockfiles and vendored copies."""
