"""What operators do, as functions that return data. The CLI and the dashboard only present it."""
