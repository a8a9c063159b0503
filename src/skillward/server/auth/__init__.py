"""Who a caller is, and how often it may ask."""
