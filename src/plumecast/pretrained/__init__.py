"""plume's pretrained network and its parameter-free input features. Tensors only.

Saved models embed the network's weights but run this code, so a change to what a feature means
needs a new model format version.
"""
