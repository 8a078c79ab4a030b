"""Benchmarks of unhaze against baselines and competing tools: python -m benchmarks --help"""
