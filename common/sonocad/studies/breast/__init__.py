"""The breast study: an autoencoder, radiomics and a random forest."""
