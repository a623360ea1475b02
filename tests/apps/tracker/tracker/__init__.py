"""An application whose hooks write down all that they see."""
