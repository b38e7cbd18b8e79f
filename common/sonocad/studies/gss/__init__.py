"""The Sjögren study: a dilated U-Net with joint training, and a radiomics arm."""
