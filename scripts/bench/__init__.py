"""The benchmark and the soak test. scripts/benchmark and scripts/soak start them."""
