"""Reusable network blocks. Channels come last, and a window's paths are consecutive rows."""

from plumecast.networks.attention import Attention, DecoderLayer, EncoderLayer
from plumecast.networks.embeddings import (
    FourierEmbedding,
    StepEmbedding,
    cache_by_time,
    time_embedding,
)
from plumecast.networks.gated import GatedStack
from plumecast.networks.layers import Convolution, add_shared, gate, init_kaiming, init_zeros
from plumecast.networks.recurrent import RecurrentEncoder
from plumecast.networks.s4 import S4
from plumecast.networks.s4_stack import S4Stack

__all__ = [
    "S4",
    "Attention",
    "Convolution",
    "DecoderLayer",
    "EncoderLayer",
    "FourierEmbedding",
    "GatedStack",
    "RecurrentEncoder",
    "S4Stack",
    "StepEmbedding",
    "add_shared",
    "cache_by_time",
    "gate",
    "init_kaiming",
    "init_zeros",
    "time_embedding",
]
