"""Turns PyTorch models into programs. Only this part of the package needs PyTorch."""
