"""What passes between a team's gateway and a joined machine, and how that machine asks and remembers."""
