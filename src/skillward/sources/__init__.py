"""Where skills come from: every kind of source behind one interface."""
