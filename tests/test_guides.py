import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import grey, noisy, photograph

GUIDES = (Path(__file__).parent.parent / "docs/guides.md").read_text().split("\n## ")[1:]


@pytest.mark.parametrize("guide", GUIDES, ids=[guide.split("\n")[0] for guide in GUIDES])
def test_a_guides_commands_run(cli, training_directory, guide):
    Path("photos").rename("clean")
    for directory in ("photos", "stacks", "test"):
        Path(directory).mkdir()
    Image.fromarray(noisy(photograph(128, 160), 10)).save("photos/night.jpg", quality=95)
    Image.fromarray(photograph()).save("test/a.png")
    series = np.array([noisy(grey(128, 160), seed=seed) for seed in range(3)], np.uint16) * 16
    tifffile.imwrite("stacks/cells.ome.tif", series, metadata={"axes": "TYX"})
    commands = "".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)).splitlines()
    assert len(commands) >= 3
    for command in commands:
        cli(*shlex.split(re.sub(r"--(minutes|steps) \d+", "--steps 2", command))[1:]).assert_success()
