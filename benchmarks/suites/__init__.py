"""Each module here is a suite. Its `run(bench)` measures with `benchmarks.bench.Bench`."""
