"""Counts the parts that the evidence describes."""

from collections import Counter

from nodevet.checks.node import Node
from nodevet.model.findings import Inventory
from nodevet.model.gpu import DriverState
from nodevet.model.pci import Role
from nodevet.model.rdma import PortState
from nodevet.model.reading import Missing, Reading, first_known, value_or
from nodevet.rules.gpu_models import GpuModel


def _name(given: Reading[str], model: GpuModel | None) -> Reading[str]:
    only_ids = value_or(given, "GPU [").startswith("GPU [")
    return model.name if model and only_ids else given


def take_inventory(node: Node) -> Inventory:
    names = [_name(gpu.name, node.model(gpu)) for gpu in node.all_gpus]
    on_bus = node.pci.with_role(Role.GPU)
    driver = node.snapshot.driver
    if len(on_bus) > len(names) and driver.state is not DriverState.READY:
        names = [_name(device.name, node.model_on_bus(device)) for device in on_bus]
    links = [gpu.nvlinks for gpu in node.all_gpus if not isinstance(gpu.nvlinks, Missing)]
    ports = [port for nic in node.all_nics for port in nic.ports]
    return Inventory(
        gpus=len(names),
        gpu_models=dict(Counter(name for name in names if isinstance(name, str))),
        driver=value_or(first_known(driver.version, node.host.nvidia_module_version), None),
        nvlinks_up=sum(link.is_up for each in links for link in each) if links else None,
        nvswitches=len(node.nvswitches) if node.pci.devices else None,
        nics=len(node.graph.nics),
        ib_ports=len(ports),
        ib_ports_active=sum(port.state is PortState.ACTIVE for port in ports),
    )
