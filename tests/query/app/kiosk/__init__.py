"""An application to ask SQL of."""
