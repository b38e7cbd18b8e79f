"""The model behind `outline`: it outlines whatever is boxed, and takes clicks that add or remove."""
