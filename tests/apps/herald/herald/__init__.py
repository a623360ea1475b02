"""An application that says a lot."""
