"""One package for each bundle, with its model and its stages. No study imports another."""
