"""The rig itself, with stock programs only: if these fail, other failures say nothing about cmwatch."""
import pytest

import rig
from support import wait_for

pytestmark = pytest.mark.both_kernels


def connect_once(spawn, address, port):
    before = rig.cm_counter("rx_msgs", "rtu")
    spawn("rping", "-s", "-a", address, "-p", port, "-C", 1)
    rig.wait_for_listener(port)
    assert "ping data" in rig.run("rping", "-c", "-v", "-a", address, "-p", port, "-C", 1)
    assert rig.cm_counters()["rx_msgs", "rtu"] == before + 1


@pytest.mark.parametrize("address", [pytest.param(rig.ADDRESS, marks=pytest.mark.any_device), rig.ADDRESS6])
def test_the_device_carries_data(spawn, port, address):
    connect_once(spawn, address, port)


def test_the_device_works_after_removal(spawn, port, device):
    device.remove()
    assert not device.present()
    device.restore()
    connect_once(spawn, rig.ADDRESS, port)


def test_the_plug_hangs_destroys(spawn, port, plug, kernel_timeouts):
    assert kernel_timeouts() == 0
    clients = plug.hang_destroys(spawn, port)
    wait_for(lambda: kernel_timeouts() >= len(clients), describe=plug.held)
    assert all(client.poll() is None for client in clients)
    plug.release()
    for client in clients:
        client.wait(60)
