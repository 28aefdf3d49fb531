"""This package judges checkpoints by their files. It needs no torch, unpickles nothing and writes nothing."""
