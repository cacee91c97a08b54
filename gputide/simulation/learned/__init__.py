"""DynaSched-Net, a neural scheduler and forecaster, from the paper credited in docs/operators/learned.md.

The start network in `starts` is our addition. Only `training` and `start_training` import PyTorch.
"""
