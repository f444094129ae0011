"""The benchmarks behind benchmarks/results.md. They use only toolrelay's public names."""
