"""An application with tenants, and with ordered, debounced and expiring jobs."""
