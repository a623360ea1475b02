"""Gets a script to the right Redis server and its reply back. It knows nothing of jobs."""
