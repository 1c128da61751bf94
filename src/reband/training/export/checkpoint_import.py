"""Public checkpoints as model files. Sizes are read from the tensors, and every key must be accounted for."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from reband.errors import RebandError
from reband.io.atomic import atomic_write
from reband.models import Architecture, Card
from reband.training.export.onnx_graph import export, make_card
from reband.training.weights import NetworkWithConfig, build, read_state_dict

Rename = tuple[str, str | Callable[[re.Match[str]], str]]  # a pattern for our key's start, and theirs


@dataclass(frozen=True)
class State:
    tensors: dict[str, Tensor]

    def shape(self, layer: str) -> tuple[int, ...]:
        shape = tuple(self.tensors[f"{layer}.weight"].shape)
        if len(shape) != 4:
            raise KeyError(f"{layer}.weight")
        return shape

    def numbers(self, pattern: str) -> list[int]:
        return sorted({int(found[1]) for key in self.tensors if (found := re.match(pattern, key))})

    def count(self, pattern: str) -> int:
        """Of layers numbered from 0; a gap then shows as missing keys."""
        return max(self.numbers(pattern), default=0) + 1


Layout = tuple[dict[str, int], list[Rename]]  # the network's arguments, and how its keys are named there


def _dncnn(state: State) -> Layout:
    width, channels, *_ = state.shape("dncnn.dncnn.0")
    depth = state.count(r"dncnn\.dncnn\.(\d+)") // 3 + 1
    return {"channels": channels, "width": width, "depth": depth}, [("noise", "dncnn.dncnn")]


def _memnet(state: State) -> Layout:
    width, channels, *_ = state.shape("feature_extractor.conv")
    blocks, recursions = state.count(r"dense_memory\.(\d+)"), state.count(r".*recursive_unit\.(\d+)")
    return {"channels": channels, "width": width, "blocks": blocks, "recursions": recursions}, [
        ("extractor", "feature_extractor"),
        (r"blocks\.(\d+)\.gate", r"dense_memory.\1.gate_unit"),
        (
            r"blocks\.(\d+)\.recursions\.(\d+)\.(\d)",
            lambda ours: f"dense_memory.{ours[1]}.recursive_unit.{ours[2]}.relu_conv{int(ours[3]) + 1}",
        ),
    ]


def _unet(state: State) -> Layout:
    width, channels, *_ = state.shape("enc_conv0")
    return {"channels": channels, "width": width, "levels": state.count(r"dec_conv(\d+)") - 1}, [
        (r"encoders\.0\.0", "enc_conv0"),
        (r"encoders\.(\d+)\.\d", lambda ours: f"enc_conv{int(ours[1]) + 1}"),
        (r"decoders\.(\d+)\.(\d)", lambda ours: f"dec_conv{int(ours[1]) + 1}{'a' if ours[2] == '0' else 'b'}"),
        ("last", "dec_conv1c"),
    ]


def _rcan(state: State) -> Layout:
    width, channels, *_ = state.shape("head.0")
    scale = 1
    for index in state.numbers(r"tail\.0\.(\d+)"):
        scale *= round((state.shape(f"tail.0.{index}")[0] / width) ** 0.5)
    groups, blocks = state.count(r"body\.(\d+)\.body"), state.count(r"body\.\d+\.body\.(\d+)\.body")
    return {"channels": channels, "scale": scale, "width": width, "groups": groups, "blocks": blocks}, [
        ("head", "head.0"),
        (r"body\.(\d+)\.(\d+)\.3\.gate", r"body.\1.body.\2.body.3.conv_du"),
        (r"body\.(\d+)\.(\d+)\.(\d)", r"body.\1.body.\2.body.\3"),
        (r"body\.(\d+)\.(\d+)", r"body.\1.body.\2"),
    ]


# The first convolution, a dense layer, the trunk's end, the upscaling ones and the last two.
RRDB_NAMES = [
    ("conv_first", "RRDB_trunk.{}.RDB{}.conv{}", "trunk_conv", ("upconv1", "upconv2"), "HRconv", "conv_last"),
    ("conv_first", "body.{}.rdb{}.conv{}", "conv_body", ("conv_up1", "conv_up2"), "conv_hr", "conv_last"),
    ("model.0", "model.1.sub.{}.RDB{}.conv{}.0", "model.1.sub.{}", ("model.3", "model.6"), "model.8", "model.10"),
]


def _rrdb(state: State) -> Layout:
    found = (names for names in RRDB_NAMES if f"{names[1].format(0, 1, 1)}.weight" in state.tensors)
    first, dense, trunk, ups, high, last = next(found, RRDB_NAMES[0])
    width, growth = state.shape(first)[0], state.shape(dense.format(0, 1, 1))[0]
    blocks = state.count(dense.format(r"(\d+)", 1, 1))
    return {"channels": state.shape(last)[0], "scale": 4, "width": width, "blocks": blocks, "growth": growth}, [
        ("head", first),
        (r"blocks\.(\d+)\.(\d)\.convs\.(\d)", lambda ours: dense.format(ours[1], int(ours[2]) + 1, int(ours[3]) + 1)),
        ("trunk", trunk.format(blocks)),
        (r"ups\.(\d)\.1", lambda ours: ups[int(ours[1])]),
        (r"tail\.0", high),
        (r"tail\.2", last),
    ]


LAYOUTS = {"dncnn": _dncnn, "memnet": _memnet, "unet": _unet, "rcan": _rcan, "rrdb": _rrdb}


def read_checkpoint(path: Path, name: str, value_range: tuple[float, float] | None = None) -> NetworkWithConfig:
    if name not in LAYOUTS:
        raise RebandError(f"cannot import '{name}'; choose from {', '.join(LAYOUTS)}")
    if name == "unet" and value_range is None:
        raise RebandError("a U-Net's keys do not tell its input range: pass --range 0 1, or -0.5 0.5 for microscopy")
    if value_range and not float("-inf") < value_range[0] < value_range[1] < float("inf"):
        raise RebandError("--range needs a low and a higher value")
    theirs = read_state_dict(path)
    try:
        arguments, renames = LAYOUTS[name](State(theirs))
    except KeyError as error:
        raise RebandError(f"{path}: not a {name}: missing {error.args[0]}; it has {_some(list(theirs))}") from None
    built = build(Architecture(name=name, arguments=arguments, value_range=value_range))
    ours = built.module.state_dict()
    keys = {_renamed(key, renames): key for key in ours}
    mismatches = {
        "missing": [key for key in keys if key not in theirs and not key.endswith("num_batches_tracked")],
        "unknown": [key for key in theirs if key not in keys],
        "wrong shape of": [key for key in theirs if key in keys and theirs[key].shape != ours[keys[key]].shape],
        "not finite:": [key for key, value in theirs.items() if not value.isfinite().all()],
    }
    if found := [f"{problem} {_some(names)}" for problem, names in mismatches.items() if names]:
        raise RebandError(f"{path}: not a {name}: {'; '.join(found)}")
    built.module.load_state_dict(ours | {keys[key]: value for key, value in theirs.items()})
    return built


def import_checkpoint(
    path: Path, name: str, output: Path, value_range: tuple[float, float] | None = None, *, overwrite: bool = False
) -> Card:
    built = read_checkpoint(path, name, value_range)
    with atomic_write(output, overwrite=overwrite) as file:
        card = make_card(built, description=f"Imported from {path.name.encode(errors='replace').decode()}")
        file.write(export(built.image_network(), card))
    return card


def _renamed(key: str, renames: list[Rename]) -> str:
    return next((re.sub(f"^{ours}", theirs, key) for ours, theirs in renames if re.match(ours, key)), key)


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:4]) + (f" and {len(keys) - 4} more" if len(keys) > 4 else "")
