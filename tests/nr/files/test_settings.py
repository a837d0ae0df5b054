"""The keys for precoding in a settings file. The rest are tested through the command."""

import json

import jax
import pytest
import scipy.io

from jaxphy import nr
from jaxphy._files.arrays import open_arrays
from jaxphy.nr.files.pusch_settings import PuschSettings
from jaxphy.nr.files.settings import Settings
from jaxphy.nr.files.settings_sources import combine, embedded_settings, read_settings
from tests import vectors

PRECODED = {
    "dmrs_symbols": [2, 11],
    "ports": [0, 2],
    "transform_precoding": True,
    "hopping": "group",
    "layers_per_ue": [1, 1],
    "prg_size": 2,
}


def group_from(path, settings):
    if path.suffix == ".mat":
        scipy.io.savemat(path, {"config": settings})
        with open_arrays(path) as file:
            return Settings(**combine(embedded_settings(file))).group(num_grid_prb=6)
    toml = "\n".join(f"{key} = {json.dumps(value)}" for key, value in settings.items())
    path.write_text(toml if path.suffix == ".toml" else json.dumps(settings))
    return Settings(**combine(read_settings(path))).group(num_grid_prb=6)


@pytest.mark.parametrize("name", ["a.json", "a.toml", "a.mat"])
def test_precoding_keys_reach_the_group(tmp_path, name):
    group = group_from(tmp_path / name, PRECODED)
    assert group.dmrs == nr.Dmrs((2, 11), transform_precoding=True, hopping="group")
    assert (group.layers_per_ue, group.prg_size) == ((1, 1), 2)


@pytest.mark.smoke
def test_letter_case_and_dashes_do_not_matter(tmp_path):
    typed = {key.upper().replace("_", "-"): value for key, value in PRECODED.items()}
    group = group_from(tmp_path / "a.toml", typed | {"HOPPING": "Group"})
    assert (group.dmrs.hopping, group.prg_size) == ("group", 2)


@pytest.mark.parametrize(
    "given", [{}, {"transform_precoding": 0, "hopping": "none", "layers_per_ue": 2}]
)
def test_the_default_is_one_ue_with_cp_ofdm_and_one_precoder(tmp_path, given):
    group = group_from(tmp_path / "a.json", {"dmrs_symbols": 2, "ports": [0, 1], **given})
    assert (group.dmrs, group.layers_per_ue, group.prg_size) == (nr.Dmrs((2,)), None, None)


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"transform_precoding": "yes"}, "transform_precoding must be true or false, got .* in"),
        ({"transform_precoding": [1]}, "must be true or false"),
        ({"transform_precoding": False}, "needs transform_precoding"),
        ({"hopping": "both"}, "none, group or sequence, got 'both'"),
        ({"hopping": True}, "hopping must be none, group or"),
        ({"layers_per_ue": [1, 2]}, "must add up to the 2 ports"),
        ({"ports": [0, 2.5]}, "ports must be an integer or a flat list"),
        ({"n_id": True}, "n_id must be an integer"),
        ({"n_id": []}, "n_id in .* is empty"),
        ({"start_prb": -1}, r"start_prb must be an integer in 0\.\."),
        ({"prg_size": 8}, r"prg_size must be in 1\.\.4"),
    ],
)
def test_wrong_precoding_keys_are_refused(tmp_path, changes, rule):
    with pytest.raises(ValueError, match=rule):
        group_from(tmp_path / "a.json", PRECODED | changes)


@pytest.mark.parametrize("name", ["cell.mat", "cell.json"])
@pytest.mark.parametrize("flag", [0.0, 1.0])
def test_a_flag_may_be_one_of_matlabs_doubles(tmp_path, name, flag):
    group = group_from(tmp_path / name, {"dmrs_symbols": [2.0], "transform_precoding": flag})
    assert group.dmrs.transform_precoding is bool(flag)


@pytest.mark.parametrize("name", vectors.UPLINK_CASES)
def test_a_reference_config_describes_its_pusch(tmp_path, name):
    _, config, expected = vectors.uplink_case(name)
    (tmp_path / "a.json").write_text(json.dumps(config | {"hopping": config["dmrs_hopping"]}))
    pusch = PuschSettings(**combine(read_settings(tmp_path / "a.json"))).pusch(
        config["bwp_num_prb"]
    )
    assert jax.tree.all(jax.tree.map(lambda a, b: (a == b).all(), pusch, expected))


def test_an_identity_may_come_for_each_ue_or_for_each_layer():
    for n_id in ([5, 9], [5, 5, 9]):
        settings = PuschSettings(2, ports=[0, 1, 2], layers_per_ue=[2, 1], n_id=n_id, mcs=4)
        pusch = settings.pusch(6)
        assert (pusch.group.n_id.tolist(), pusch.n_id.tolist()) == ([5, 5, 9], [5, 9])
