"""Test images, from scikit-image's public-domain ones."""

import numpy as np
from skimage import data
from skimage.metrics import peak_signal_noise_ratio


def photograph(height=96, width=128):
    return data.astronaut()[60 : 60 + height, 150 : 150 + width].copy()


def grey(height=96, width=128):
    return data.camera()[80 : 80 + height, 180 : 180 + width].copy()


def noise(shape, sigma, seed=0):
    return np.random.default_rng(seed).normal(0, sigma, shape)


def noisy(image, sigma=20, seed=0):
    return (image + noise(image.shape, sigma, seed)).clip(0, 255).round().astype(np.uint8)


def psnr(result, truth):
    return peak_signal_noise_ratio(np.asarray(truth, float), np.asarray(result, float), data_range=255)
