"""DynaSched-Net, a neural scheduler and forecaster, from the paper credited in docs/operators/learned.md.

Only `training` imports PyTorch.
"""
