"""The sections of the benchmark. Each module has a function `run(options)`."""
