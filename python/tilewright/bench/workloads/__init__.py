"""What the benchmark runs. Each operator is here three times: as a kernel, in PyTorch and in float64."""
