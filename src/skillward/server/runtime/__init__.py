"""A server as processes: starting, stopping, workers and logs."""
