"""The benchmarks behind docs/performance.md. They use only toolrelay's public names."""
