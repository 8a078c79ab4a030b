"""Runs a method over scenes of any size, one window at a time."""
