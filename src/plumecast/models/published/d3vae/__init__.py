"""D3VAE: Li, Lu, Wang and Dou, NeurIPS 2022, arXiv 2301.03028."""

from plumecast.models.published.d3vae.model import D3VAE

__all__ = ["D3VAE"]
