from itertools import permutations

import pytest

from nodevet.model.rdma import PortState
from nodevet.model.reading import UNTOLD, Why
from tests.evidence.state.saved import cited, edited, problems, sample, snapshot, told

GID = "fe80:0000:0000:0000:0a1b:2c03:00d4:e5f1"
ADAPTER = {"model": "MT4123", "firmware": "20.39.2048", "guid": "0a1b:2c03:00d4:e5f1"}


@pytest.mark.parametrize(
    ("name", "adapter", "more"),
    [
        ("ibstat.txt", ADAPTER, {}),
        ("ibstatus.txt", {}, {"gids": (GID,)}),
        ("ibv_devinfo.txt", ADAPTER | {"board": "MT_0000000223"}, {"gids": (GID,)}),
    ],
)
def test_values(name, adapter, more):
    node = snapshot(sample(name))
    [_, nic] = node.nics
    [port] = nic.ports
    assert told(nic) == {"name": "mlx5_1", "manages_nvswitches": False, "ports": (port,), **adapter}
    assert told(port) == {
        "number": 1,
        "state": PortState.ACTIVE,
        "physical_state": "LinkUp",
        "link_layer": "InfiniBand",
        "rate_gbps": 200,
        "lid": 311,
        "sm_lid": 12,
        **more,
    }
    assert "active" in cited(sample(name), port, "state").lower()
    assert ([each.incomplete for each in node.inputs], node.complete) == ([""], frozenset())


@pytest.mark.parametrize(
    ("name", "old", "new", "rule"),
    [
        ("ibstat.txt", "Active", "Initializing", "ib.port-init"),
        ("ibstat.txt", "Active", "Down", "ib.port-down"),
        ("ibstat.txt", "Active", "**Down**   <-- this one", "ib.port-down"),
        ("ibstat.txt", "Rate: 200", "Rate: 40 (FDR10)", "ib.rate"),
        ("ibstatus.txt", "4: ACTIVE", "2: INIT", "ib.port-init"),
        ("ibstatus.txt", "200 Gb/sec (4X", "100 Gb/sec (2X", "ib.rate"),
        ("ibstatus.txt", GID, "fe80" + ":0000" * 7, "ib.gid"),
        ("ibv_devinfo.txt", "PORT_ACTIVE (4)", "PORT_ARMED (3)", "ib.port-init"),
        ("ibv_devinfo.txt", "4X (2)", "1X (1)", "ib.rate"),
    ],
)
def test_faults(name, old, new, rule):
    assert problems(edited(name, old, new)) == [(rule, "mlx5_1")]


def test_roce_addresses_are_spelt_as_in_sysfs():
    text = edited(
        "ibv_devinfo.txt", GID, f"{GID}, RoCE v1\n\t\t\tGID[  1]:\t\t::ffff:10.1.2.3, RoCE v2"
    )
    assert snapshot(text).nics[1].ports[0].gids == (GID, "0000:" * 5 + "ffff:0a01:0203")


def test_the_three_tools_in_one_paste_describe_the_same_ports():
    for names in permutations(("ibstat.txt", "ibstatus.txt", "ibv_devinfo.txt")):
        node = snapshot("".join(map(sample, names)))
        assert [[port.lid for port in nic.ports] for nic in node.nics] == [[310], [311]]
        assert [each.incomplete for each in node.inputs] == ["", "", ""]


def test_free_form_capabilities_do_not_end_an_adapter():
    text = edited("ibv_devinfo.txt", "XRC\n", "XRC\n" + "\tlog max atomic inline  5\n" * 9)
    assert [nic.ports[0].lid for nic in snapshot(text).nics] == [310, 311]


def test_the_default_gid_says_nothing_of_an_ethernet_port():
    assert (
        snapshot(edited("ibstatus.txt", "InfiniBand", "Ethernet")).nics[1].ports[0].gids == UNTOLD
    )


def test_ibstat_that_gives_up():
    panic = "ibpanic: [4711] main: stat of IB device 'mlx5_2' failed: No such file or directory\n"
    node = snapshot(sample("ibstat.txt") + panic)
    assert (node.nics[2].name, node.nics[2].trouble.why) == ("mlx5_2", Why.FAILED)
    assert node.inputs[0].incomplete == "ibstat gave up at mlx5_2"


@pytest.mark.parametrize(
    ("kept", "names"),
    [
        (("CA '", "State", "Rate"), ["mlx5_0", "mlx5_1"]),
        (("State", "Physical", "Rate"), ["adapter at line 1", "adapter at line 4"]),
    ],
)
def test_what_grep_leaves_of_ibstat(kept, names):
    lines = sample("ibstat.txt").splitlines(keepends=True)
    nics = snapshot("".join(line for line in lines if line.strip().startswith(kept))).nics
    assert [(nic.name, [port.rate_gbps for port in nic.ports]) for nic in nics] == [
        (name, [200]) for name in names
    ]


def test_one_port_of_ibstat():
    text = "CA: 'mlx5_3'\nPort 2:\nState: Down\nPhysical state: Polling\nRate: 10\n"
    [nic] = snapshot(text).nics
    assert (nic.name, nic.ports[0].number, nic.ports[0].physical_state) == ("mlx5_3", 2, "Polling")
