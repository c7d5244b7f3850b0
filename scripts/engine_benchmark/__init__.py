"""The parts of `benchmark_engine.py`."""
