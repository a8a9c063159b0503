"""The stages of the suite `scale`. Each measures one column of its table."""
