"""One file for each command. `sonocad` and `python -m monai.bundle run` both come here with a bundle's config."""
