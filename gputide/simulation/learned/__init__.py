"""DynaSched-Net, from the paper credited in docs/learned.md. Only `training` imports PyTorch."""
