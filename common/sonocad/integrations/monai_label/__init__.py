"""The MONAI Label app. Only `app` and `guard` import the server's packages, which live in `environment`."""
