"""Joining tensors into a batch, and reaching its rows, in any framework."""
