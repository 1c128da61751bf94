"""Showing a photograph's colours as its profile means them. The page paints in sRGB."""

import imagecodecs
import numpy as np


def in_srgb(planes: np.ndarray, profile: bytes) -> np.ndarray:
    """(3, H, W) of 16 bits. A damaged or unfit profile is ignored, as browsers ignore it."""
    try:
        shown = imagecodecs.cms_transform(
            np.ascontiguousarray(planes),
            profile,
            imagecodecs.cms_profile("srgb"),
            colorspace="rgb",
            planar=True,
            outcolorspace="rgb",
            outplanar=True,
        )
    except imagecodecs.CmsError:
        return planes
    return np.asarray(shown)
