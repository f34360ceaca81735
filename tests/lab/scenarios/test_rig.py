"""The rig itself, with stock programs only: if these fail, other failures say nothing about cmwatch."""
import pytest

import rig
from support import wait_for


def connect_once(spawn, address, port):
    before = rig.cm_counter("rx_msgs", "rtu")
    spawn("rping", "-s", "-a", address, "-p", port, "-C", 1)
    rig.wait_for_listener(port)
    assert "ping data" in rig.run("rping", "-c", "-v", "-a", address, "-p", port, "-C", 1)
    assert rig.cm_counters()["rx_msgs", "rtu"] == before + 1


@pytest.mark.parametrize("address", [pytest.param(rig.ADDRESS, marks=pytest.mark.any_device), rig.ADDRESS6])
def test_the_device_carries_data(spawn, port, address):
    connect_once(spawn, address, port)


@pytest.mark.matrix_only
def test_the_device_works_after_removal(spawn, port, device):
    device.remove()
    assert not device.present()
    device.restore()
    connect_once(spawn, rig.ADDRESS, port)


@pytest.mark.matrix_only
def test_guest_b_carries_data_before_and_after_a_power_cut(peer, port):
    def boot_that_answers():
        peer.spawn("rping", "-s", "-a", rig.PEER_ADDRESS, "-p", port, "-C", 1)
        wait_for(lambda: f":{port} " in peer.run("rdma", "resource", "show", "cm_id"))
        assert "ping data" in rig.run("rping", "-c", "-v", "-a", rig.PEER_ADDRESS, "-p", port, "-C", 1)
        peer.run("cp", "/proc/sys/kernel/random/boot_id", peer.shared)
        return (peer.shared / "boot_id").read_text()

    first = boot_that_answers()
    peer.power_off()
    peer.power_on()
    assert boot_that_answers() != first


@pytest.mark.matrix_only
def test_the_plug_hangs_destroys(spawn, port, plug, kernel_timeouts):
    assert kernel_timeouts() == 0
    clients = plug.hang_destroys(spawn, port)
    wait_for(lambda: kernel_timeouts() >= len(clients), describe=plug.held)
    assert all(client.poll() is None for client in clients)
    plug.release()
    for client in clients:
        client.wait(60)
