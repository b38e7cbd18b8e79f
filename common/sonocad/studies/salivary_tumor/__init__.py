"""The salivary tumour study: transfer learning with gradual unfreezing."""
