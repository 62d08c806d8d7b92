"""Speed, memory and accuracy against peers. `python -m benchmarks [NAME ...]` runs them."""
