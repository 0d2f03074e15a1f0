"""The arithmetic of the CNNs. These modules need PyTorch."""
