"""One frozen record per noun. Their fields define the stored format and the wire names."""
