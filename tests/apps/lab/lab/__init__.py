"""An application whose handlers do what a test tells them to."""
