"""The tuned kernels. Tiling, padding and precision live here, so that rules need not know them."""
