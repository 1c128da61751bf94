"""A blur kernel from one grey patch, by blind deconvolution with a dark-channel prior (Pan et al., 2016)."""

import numpy as np
from scipy import fft, ndimage
from scipy.sparse.linalg import LinearOperator, cg

DARK_WINDOW = 35
ALTERNATIONS = 5
KERNEL_RIDGE = 2
EDGES_PER_SIDE = 20  # strong gradients to keep in each direction, per pixel of the kernel's side


def estimate_kernel(patch: np.ndarray, side: int = 25) -> np.ndarray:
    """The (side, side) kernel that most likely blurred a (H, W) patch in [0, 1]; found from coarse to fine."""
    factors = [2 ** (-level / 2) for level in range(max(1, int(2 * np.log2(side / 5)) + 1))][::-1]
    kernel, prior, threshold = np.full((1, 2), 0.5), 0.004, np.inf
    for factor in factors:
        kernel = _resized(kernel, int(np.ceil(side * factor)) | 1, first=factor == factors[0])
        smooth = ndimage.gaussian_filter(patch.astype(np.float32), np.sqrt(1 / factor**2 - 1) / 2)
        blurred = ndimage.zoom(smooth, factor, order=1, grid_mode=True, mode="nearest")
        for _ in range(ALTERNATIONS):
            gradients = _gradients(_sharp_image(blurred, kernel, prior))
            # Later, finer scales may keep more edges, but never fewer than the coarse ones did.
            threshold = min(threshold / 1.1, _edge_threshold(gradients, len(kernel)))
            strong = gradients * (np.square(gradients).sum(axis=0) >= threshold)
            kernel = _pruned(_fit_kernel(strong, _gradients(blurred), kernel), otherwise=kernel)
            prior = max(prior / 1.1, 1e-4)
        kernel = _centred(kernel)
    return kernel


def _resized(kernel: np.ndarray, side: int, first: bool) -> np.ndarray:
    if first:
        kernel = np.pad(kernel, [(side // 2, side // 2), (side // 2, side // 2 - 1)])
    else:
        kernel = ndimage.zoom(kernel, side / len(kernel), grid_mode=True, mode="grid-constant").clip(0)
    return kernel / kernel.sum()


def _gradients(image: np.ndarray) -> np.ndarray:
    return np.stack([np.diff(image, axis=0)[:, :-1], np.diff(image, axis=1)[:-1]])


def _spectrum(kernel: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    padded = np.zeros(shape, np.float32)
    padded[: kernel.shape[0], : kernel.shape[1]] = kernel
    return fft.rfft2(np.roll(padded, [-(side // 2) for side in kernel.shape], axis=(0, 1)))


def _periodic(image: np.ndarray, gap: int) -> np.ndarray:
    """Extend the image by a blend of its opposite edges, so that the FFT sees no step."""
    for _ in range(2):
        added = fft.next_fast_len(len(image) + gap, real=True) - len(image)
        image = np.concatenate([image, np.linspace(image[-1], image[0], added + 2, dtype=np.float32)[1:-1]]).T
    return image


def _sharp_image(blurred: np.ndarray, kernel: np.ndarray, prior: float) -> np.ndarray:
    """An image with few gradients and a sparse dark channel that `kernel` blurs into this one."""
    image = _periodic(blurred, len(kernel))
    blur = _spectrum(kernel, image.shape)
    data_term, data_weight = blur.conj() * fft.rfft2(image), np.abs(blur) ** 2
    gradient_weight = sum(np.abs(_spectrum(np.reshape([1, -1], shape), image.shape)) ** 2 for shape in ((2, 1), (1, 2)))
    dark_beta = prior / max(_otsu(image**2), 1e-3)
    while dark_beta < 8:
        # An opening leaves unchanged exactly those pixels that are the darkest of some window.
        darkest = ndimage.grey_opening(image, DARK_WINDOW) == image
        darkened = np.where(darkest & (image**2 < prior / dark_beta), 0, image)
        fixed_term, beta = data_term + dark_beta * fft.rfft2(darkened), 2 * prior
        while beta < 1e5:
            down, across = (np.roll(image, -1, axis) - image for axis in (0, 1))
            kept = down**2 + across**2 >= prior / beta
            down, across = down * kept, across * kept
            pull = np.roll(down, 1, 0) - down + np.roll(across, 1, 1) - across
            weight = data_weight + beta * gradient_weight + dark_beta
            image = fft.irfft2((fixed_term + beta * fft.rfft2(pull)) / weight, image.shape)
            beta *= 2
        dark_beta *= 2
    return image[: blurred.shape[0], : blurred.shape[1]]


def _otsu(values: np.ndarray) -> float:
    counts = np.histogram(values.clip(0, 1), 256, (0, 1))[0] / values.size
    share, moment = np.cumsum(counts), np.cumsum(counts * np.arange(256))
    return float(np.argmax((moment[-1] * share - moment) ** 2 / (share * (1 - share) + 1e-12))) / 255


def _edge_threshold(gradients: np.ndarray, side: int) -> float:
    """The squared magnitude that enough gradients reach in each of four directions."""
    strength = np.square(gradients).sum(axis=0)
    direction = (np.arctan2(*gradients) % np.pi * 4 / np.pi).astype(int) % 4
    ranked = (np.sort(strength[direction == each])[-EDGES_PER_SIDE * side :] for each in range(4))
    return min((float(strongest[0]) for strongest in ranked if strongest.size), default=0)


def _fit_kernel(sharp: np.ndarray, blurred: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    side, shape = len(kernel), tuple(fft.next_fast_len(size + len(kernel), real=True) for size in sharp.shape[1:])
    sharp, blurred = fft.rfft2(sharp, shape), fft.rfft2(blurred, shape)
    power = np.square(np.abs(sharp)).sum(axis=0)

    def as_kernel(spectrum: np.ndarray) -> np.ndarray:
        return np.roll(fft.irfft2(spectrum, shape), side // 2, axis=(0, 1))[:side, :side].ravel()

    def normal_equations(values: np.ndarray) -> np.ndarray:
        return as_kernel(power * _spectrum(values.reshape(side, side), shape)) + KERNEL_RIDGE * values

    operator = LinearOperator((side**2, side**2), normal_equations, dtype=float)
    solution, _ = cg(operator, as_kernel((sharp.conj() * blurred).sum(axis=0)), kernel.ravel(), maxiter=20)
    return solution.reshape(side, side)


def _pruned(kernel: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """Without faint entries and light islands; a patch with no edges leaves nothing, and teaches nothing."""
    kernel = np.where(kernel > max(0.05 * kernel.max(), 0), kernel, 0)
    islands, _ = ndimage.label(kernel, np.ones((3, 3)))
    kernel = kernel * (np.bincount(islands.ravel(), kernel.ravel()) >= 0.1 * kernel.sum())[islands]
    return kernel / kernel.sum() if kernel.any() else otherwise


def _centred(kernel: np.ndarray) -> np.ndarray:
    """Moved so that its centre of mass is the middle, or the network would learn to shift images."""
    offset = len(kernel) // 2 - np.array(ndimage.center_of_mass(kernel))
    kernel = ndimage.shift(kernel, offset, order=1, mode="grid-constant")
    return kernel / kernel.sum()
