"""DynaSched-Net, from the paper credited in docs/operators/learned.md. Only `training` imports PyTorch."""
