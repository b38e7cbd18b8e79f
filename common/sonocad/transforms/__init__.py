"""Transforms on (channel, row, column) arrays, as array and dictionary pairs."""
