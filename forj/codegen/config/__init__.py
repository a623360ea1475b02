"""The project's configuration: its apps, their packages and their queues."""
