"""Architectures: plain `nn.Module`s with no I/O, at their papers' sizes by default. Needs the `train` extra."""

from torch import nn

from reband.networks.autoencoder import Autoencoder
from reband.networks.base import Network
from reband.networks.compositions import InNetwork, PreNetwork
from reband.networks.dncnn import DnCNN
from reband.networks.filters import Median, Wiener
from reband.networks.gate import Gate
from reband.networks.ikc import IKC, SFTMD, Corrector, Predictor
from reband.networks.kmsr import KMSR, KernelCritic, KernelGenerator
from reband.networks.memnet import MemNet
from reband.networks.n3net import N3Net
from reband.networks.rcan import RCAN
from reband.networks.ridnet import RIDNet
from reband.networks.rrdb import RRDB, Discriminator
from reband.networks.swift import Swift
from reband.networks.unet import UNet
from reband.networks.wdsr import WDSR

# By their names in recipes and cards. All but the kernel generator are `Network`s.
ARCHITECTURES: dict[str, type[nn.Module]] = {
    "swift": Swift,
    "gate": Gate,
    "dncnn": DnCNN,
    "memnet": MemNet,
    "ridnet": RIDNet,
    "n3net": N3Net,
    "unet": UNet,
    "rcan": RCAN,
    "rrdb": RRDB,
    "ikc": IKC,
    "kmsr": KMSR,
    "kernel-generator": KernelGenerator,
    "wdsr": WDSR,
    "median": Median,
    "wiener": Wiener,
    "autoencoder": Autoencoder,
    "pre-network": PreNetwork,
    "in-network": InNetwork,
}

__all__ = [
    "ARCHITECTURES",
    "IKC",
    "KMSR",
    "RCAN",
    "RRDB",
    "SFTMD",
    "WDSR",
    "Autoencoder",
    "Corrector",
    "Discriminator",
    "DnCNN",
    "Gate",
    "InNetwork",
    "KernelCritic",
    "KernelGenerator",
    "Median",
    "MemNet",
    "N3Net",
    "Network",
    "PreNetwork",
    "Predictor",
    "RIDNet",
    "Swift",
    "UNet",
    "Wiener",
]
