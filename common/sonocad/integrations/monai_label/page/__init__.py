"""The page for outlining and reviewing. `static` is what the browser loads, and the rest answers its requests."""
