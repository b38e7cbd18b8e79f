"""Dotted outlines: finding them, filling them and painting them out."""
