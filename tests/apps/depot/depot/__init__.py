"""An application that uses every job control."""
