"""Reference vectors: the copies in `tests/data`, or else the full set in `JAXPHY_VECTORS`."""

import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxphy import nr
from tests.selection import MISSING_VECTORS

ROOT = Path(__file__).parents[1]
FULL_SET = Path(os.environ.get("JAXPHY_VECTORS", ROOT.parent / "shared" / "vectors")).resolve()
CUPHY_CASES = [f"cuphy/case_{index:02}.npz" for index in range(16)]
DMRS_CASES = [f"pusch/dmrs_{index:02}.npz" for index in range(60)]


def path_of(name):
    if (FULL_SET / name).exists():
        return FULL_SET / name
    if os.environ.get("JAXPHY_REQUIRE_VECTORS"):
        pytest.fail(f"{FULL_SET / name} is required, and missing")
    if (copy := ROOT / "tests" / "data" / name).exists():
        return copy
    pytest.skip(f"{name} {MISSING_VECTORS}; set JAXPHY_VECTORS")


def arrays(name):
    with np.load(path_of(name)) as file:
        return dict(file)


def load(name):
    contents = arrays(name)
    return contents, json.loads(contents["config"].item())


def cuphy_case(name):
    contents, config = load(name)
    dmrs = nr.Dmrs(
        config["dmrs_symbols"], config["dmrs_length"], 1, config["num_cdm_groups_without_data"]
    )
    leaves = {key: config[key] for key in ("ports", "start_prb", "slot_number", "n_id", "n_scid")}
    return contents, nr.UeGroup(dmrs, config["num_prb"], **leaves)


def pusch_case(name):
    contents, config = load(name)
    ues = config.get("ues", [config])
    layers = [ue for ue in ues for _ in ue["dmrsPorts"]]
    identities = [ue[f"scramblingID{ue['nSCID']}"] for ue in layers]
    dmrs = nr.Dmrs(
        contents["dmrs_symbols"],
        config["dmrsLength"],
        config["dmrsType"],
        config["nrofCDMGroupsWithoutData"],
    )
    return contents, nr.UeGroup(
        dmrs,
        config["nrofPRBs"],
        start_symbol=config["startSymbol"],
        num_symbols=config["nrofSymbols"],
        layers_per_ue=[len(ue["dmrsPorts"]) for ue in ues],
        ports=[port for ue in ues for port in ue["dmrsPorts"]],
        start_prb=config["rbStart"],
        slot_number=config["slotNumber"],
        n_id=[config["physCellId"] if n_id is None else n_id for n_id in identities],
        n_scid=[ue["nSCID"] for ue in layers],
    )


def slot_case(index):
    """A `slot` file, what was sent in it, and its reference scores."""
    contents, group = pusch_case(f"pusch/slot_{index:02}.npz")
    ues = json.loads(contents["config"].item())["ues"]
    pusch = nr.Pusch(
        group,
        [ue["mcsIndex"] for ue in ues],
        mcs_table=[ue["mcsTable"] for ue in ues],
        rnti=[ue["rnti"] for ue in ues],
        n_id=[ue["dataScramblingIdentityPUSCH"] for ue in ues],
    )
    return contents, pusch, json.loads(contents["results"].item())


def uncoded_ber(case, pusch, estimator, **options):
    def detect(rx_grid, estimator):
        start = pusch.group.start_prb
        return nr.receive(
            rx_grid, pusch, estimator, grid_start_prb=start, implementation="xla", **options
        ).llr

    llr = jax.jit(detect, static_argnums=[1] * isinstance(estimator, str))(
        case["rx_grid"], estimator
    )
    return np.mean((np.stack(llr, axis=1) < 0) != case["coded_bits"])


UPLINK_COUNTS = {"plain": 1, "uci": 18, "dft": 5, "lbrm": 3, "codebook": 6, "hopping": 3, "ptrs": 3}
UPLINK_CASES = [f"{kind}_{i:02}" for kind, count in UPLINK_COUNTS.items() for i in range(count)]


def uplink_case(name):
    """A file of `uplink`, its settings, and the PUSCH that they describe."""
    contents, config = load(f"uplink/{name}.npz")

    def pick(*keys):
        return {key: config[key] for key in keys}

    dmrs = nr.Dmrs(
        config["dmrs_symbols"],
        config["dmrs_length"],
        hopping=config["dmrs_hopping"],
        **pick("config_type", "num_cdm_groups_without_data", "transform_precoding"),
    )
    places = pick("num_prb", "start_prb", "start_symbol", "num_symbols")
    pilots = pick("ports", "slot_number", "n_scid")
    ptrs = [config[f"ptrs_{x}"] for x in ("time_density", "frequency_density", "re_offset", "port")]
    pusch = nr.Pusch(
        nr.UeGroup(dmrs, **places, **pilots, n_id=config["dmrs_n_id"]),
        mcs_table=["qam64", "qam256", "qam64LowSE"][config["mcs_table"] - 1],
        uci=nr.Uci(**pick(*vars(nr.Uci()))),
        ptrs=nr.Ptrs(*ptrs) if ptrs[0] else None,
        **pick("mcs", "rv", "rnti", "n_id", "lbrm_size", "has_data", "pi2_bpsk"),
        **pick("second_hop_prb", "tpmi", "num_antenna_ports"),
    )
    return contents, config, pusch
