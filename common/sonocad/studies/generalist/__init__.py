"""The recommended model: small decoders and kernel heads on a frozen vision transformer."""
