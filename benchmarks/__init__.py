"""Benchmarks, which run with the allocator settings of the command line."""

from resources.allocator import configure_allocator

configure_allocator()
