"""N3Net (Plötz and Roth, 2018): small CNNs with differentiable nearest neighbours between them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reband.networks.base import Network
from reband.networks.layers import PRACTICAL_MARGIN, conv, normalised_conv

STRIDE = 5  # a patch is two strides wide, and so made of 2x2 cells
CORNERS = [(0, 0), (0, 1), (1, 0), (1, 1)]


class Cnn(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int, depth: int, momentum: float) -> None:
        super().__init__()
        hidden = [layer for _ in range(depth - 2) for layer in normalised_conv(width, width, momentum)]
        self.layers = nn.Sequential(conv(inputs, width), nn.ReLU(), *hidden, conv(width, outputs))
        self.extra = outputs - inputs

    def forward(self, features: Tensor) -> Tensor:
        # The input's first channels are added to the output's; a negative padding crops.
        return self.layers(features) + functional.pad(features, (0, 0, 0, 0, 0, self.extra))


def to_patches(features: Tensor) -> Tensor:
    """(N, C, H, W) as (N, rows, columns, values)."""
    cells = functional.pixel_unshuffle(features, STRIDE)
    torch._check(cells.shape[2] > 1)  # for the exporter, which cannot know it
    torch._check(cells.shape[3] > 1)
    rows, columns = cells.shape[2] - 1, cells.shape[3] - 1
    return torch.cat([cells.narrow(2, y, rows).narrow(3, x, columns) for y, x in CORNERS], dim=1).movedim(1, -1)


def from_patches(patches: Tensor) -> Tensor:
    """The inverse of `to_patches`, averaging overlaps."""

    def overlaid(parts: list[Tensor]) -> Tensor:
        placed = [functional.pad(part, (x, 1 - x, y, 1 - y)) for part, (y, x) in zip(parts, CORNERS, strict=True)]
        return placed[0] + placed[1] + placed[2] + placed[3]

    parts = list(patches.movedim(-1, 1).unflatten(1, (4, patches.shape[3] // 4)).unbind(1))
    return functional.pixel_shuffle(overlaid(parts) / overlaid([torch.ones_like(parts[0][:1, :1])] * 4), STRIDE)


class N3Block(nn.Module):
    """Appends, as differences, the features of each patch's `neighbours` softly chosen nearest patches.

    A row of patches is multiplied with the `window` rows that hold its candidates, so those rows are
    stored, rather than the window squared candidates of every patch.
    """

    def __init__(self, features: int, width: int, neighbours: int, window: int, momentum: float) -> None:
        super().__init__()
        self.neighbours, self.window = neighbours, window
        self.embedding, self.temperature = (
            nn.Sequential(
                *normalised_conv(features, width, momentum),
                *normalised_conv(width, width, momentum),
                conv(width, outputs),
            )
            for outputs in (features, 1)
        )
        self.norm = nn.BatchNorm2d(1)

    def forward(self, features: Tensor) -> Tensor:
        embedded = to_patches(self.embedding(features))
        count, rows, columns, _ = embedded.shape
        band_rows, indices = self._candidates(rows, columns, features.device)
        indices = indices.expand(count, -1, -1, -1)

        def bands(patches: Tensor) -> Tensor:
            return patches.index_select(1, band_rows).reshape(count, rows, self.window * columns, patches.shape[3])

        lengths = embedded.square().sum(dim=-1, keepdim=True)
        closeness = (2 * embedded @ bands(embedded).mT - bands(lengths).mT).gather(3, indices) - lengths
        temperature = 0.1 * to_patches(self.temperature(features)).mean(dim=-1, keepdim=True).exp()
        logits = self.norm(closeness.flatten(1, 2)[:, None]).reshape(indices.shape) / temperature

        candidates, found = bands(to_patches(features)), [features]
        nothing = logits.new_zeros(count, rows, columns, self.window * columns)
        for _ in range(self.neighbours):
            log_weights = logits.log_softmax(dim=-1)
            found.append(from_patches(nothing.scatter(3, indices, log_weights.exp()) @ candidates) - features)
            logits = logits + (1e-7 - log_weights.expm1()).log()
        return torch.cat(found, dim=1)

    def _candidates(self, rows: int, columns: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Each row's band of rows, and each patch's candidates as places in that band, without itself."""
        row, column = torch.arange(rows, device=device), torch.arange(columns, device=device)
        top, left = ((at - self.window // 2).clamp(min=0).minimum(at.max() + 1 - self.window) for at in (row, column))
        own = ((row - top) * self.window)[:, None, None] + (column - left)[:, None]
        index = torch.arange(self.window**2 - 1, device=device)
        index = index + (index >= own)
        band_rows = top[:, None] + torch.arange(self.window, device=device)
        return band_rows.flatten(), index // self.window * columns + index % self.window + left[:, None]


class N3Net(Network):
    """`blocks` N3 blocks on `features` channels, between CNNs of `depth` layers that average `memory` batches."""

    size_multiple = STRIDE
    exact_tiling = False  # the search window shifts inwards at a tile's border
    mixed_precision = ()  # its distances are small differences of large sums

    def __init__(
        self,
        channels: int = 1,
        width: int = 64,
        depth: int = 6,
        blocks: int = 2,
        features: int = 8,
        neighbours: int = 7,
        window: int = 15,
        memory: int = 1000,
    ) -> None:
        super().__init__(channels, 1, PRACTICAL_MARGIN)
        if window**2 <= neighbours:
            raise ValueError("the window holds too few candidates for that many neighbours")
        self.smallest_side = (window + 1) * STRIDE
        self.hidden_width = 4 * features * window
        layers: list[nn.Module] = []
        inputs, momentum = channels, 1 / memory
        for _ in range(blocks):
            layers += [
                Cnn(inputs, features, width, depth, momentum),
                N3Block(features, width, neighbours, window, momentum),
            ]
            inputs = features * (neighbours + 1)
        self.layers = nn.Sequential(*layers, Cnn(inputs, channels, width, depth, momentum))

    def compute(self, images: Tensor) -> Tensor:
        return self.layers(images)
