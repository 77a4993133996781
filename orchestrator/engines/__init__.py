"""Benchmarks: each turns a round's trials into logs, through a launcher."""
