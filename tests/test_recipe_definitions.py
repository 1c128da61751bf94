from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from reband import RebandError
from reband.models import list_bundled_names
from reband.training import load_recipe

SHARED = """
[datasets]
photos = { folder = "photos" }
unused = { folder = "missing" }

[chains]
noise = [{ kind = "gaussian-noise", sigma = 0.1 }]
stored = ["noise", { kind = "quantise" }]

[sources.white]
dataset = "photos"
degrade = [{ kind = "chain", steps = ["stored"] }]
"""
STAGE = """
[[stages]]
network = { name = "swift" }
steps = 1
sfm = { mode = "central", rate = 0 }
"""
RECIPE = f'include = ["common.toml"]\n{STAGE}sources = {{ white = 3 }}\n'
EXPANDED = f"""
datasets.photos.folder = "photos"
{STAGE}
[stages.sources.white]
dataset = "photos"
weight = 3
degrade = [{{ kind = "chain", steps = [{{ kind = "gaussian-noise", sigma = 0.1 }}, {{ kind = "quantise" }}] }}]
"""


@pytest.fixture
def load_text(tmp_path):
    def load(recipe, shared=SHARED, **options):
        Path(tmp_path, "common.toml").write_text(shared, **options)
        Path(tmp_path, "recipe.toml").write_text(recipe, **options)
        return load_recipe(tmp_path / "recipe.toml")

    return load


@pytest.mark.parametrize("options", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
def test_definitions_expand_to_the_recipe_written_in_full(load_text, options):
    assert load_text(RECIPE, **options) == load_text(EXPANDED)


def test_a_recipes_own_definition_replaces_an_included_one(load_text):
    overridden = load_text(RECIPE + '[chains]\nnoise = [{ kind = "gaussian-noise", sigma = 0.2 }]')
    assert overridden == load_text(EXPANDED.replace("0.1", "0.2"))


def test_a_users_recipe_can_include_the_bundled_sources(load_text):
    recipe = load_text(RECIPE.replace('"common.toml"', '"shared/sources.toml", "shared/x2.toml"'))
    assert recipe.stages[0].sources["white"].degrade[0].reduction == 2


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('["common.toml"]', '"common.toml"', "expected a list"),
        ("common.toml", "other.toml", "no file 'other.toml'"),
        ("white = 3", "whit = 3", "sources.whit is not defined"),
        ('["stored"]', '["stord"]', "chains.stord is not defined"),
        ('["noise", ', '["stored", ', "chains.stored contains itself"),
        ("[datasets]", "seed = 1\n[datasets]", "seed: an included file may hold only"),
        ("[chains]", "[chains", "common.toml: not valid TOML"),
    ],
)
def test_a_bad_definition_is_named(load_text, old, new, cause):
    with pytest.raises(RebandError, match=cause):
        load_text(RECIPE.replace(old, new), SHARED.replace(old, new))


def test_exponential_expansion_is_refused(load_text):
    chains = "".join(f'c{index} = ["c{index + 1}", "c{index + 1}"]\n' for index in range(60))
    with pytest.raises(RebandError, match="more than 10,000 steps"):
        load_text(RECIPE + f'[chains]\nnoise = ["c0"]\n{chains}c60 = []')


def test_each_bundled_model_has_one_stage_and_descends_from_one_root():
    stages = {name: load_recipe(name).stages for name in list_bundled_names()}
    parents = {name: [stage.start_from] if stage.start_from else [] for name, (stage,) in stages.items()}
    assert sorted(TopologicalSorter(parents).static_order()) == sorted(stages)
    assert [name for name, names in parents.items() if not names] == ["colour-x1"]
