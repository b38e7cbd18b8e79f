"""What a scanner or its operator adds to a scan: the screen around it, text, calipers and dots."""
