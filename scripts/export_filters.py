"""Write the model files of `--model median` and `--model wiener` from their layers."""

from pathlib import Path

from reband import classical
from reband.models import Architecture
from reband.training.export.onnx_graph import export, make_card
from reband.training.weights import build

for name, arguments in {"median": {}, "wiener": {"unit_noise": True}}.items():
    built = build(Architecture(name=name, arguments={"channels": 1} | arguments))
    Path(classical.__file__).with_name(f"{name}.onnx").write_bytes(export(built.image_network(), make_card(built)))
