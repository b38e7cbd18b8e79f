"""Reading CSV and xlsx tables."""
