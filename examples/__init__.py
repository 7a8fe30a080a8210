"""Programs to read and run. The benchmarks import some of them."""
