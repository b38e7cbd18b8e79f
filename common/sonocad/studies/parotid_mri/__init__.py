"""The parotid MRI study: an active contour, its features and a deep belief network."""
