"""The variables that keep a job on one host from listening to the network."""

import importlib.util
import os
import sys
from collections.abc import Mapping

from distkit.launch.supervision.rank import LOOPBACK

HYDRA_INTERFACES = ("HYDRA_IFACE", "I_MPI_HYDRA_IFACE")
_INTERFACE = "lo" if sys.platform == "linux" else "lo0"
_INTERFACE_VARIABLES = (
    *("FI_TCP_IFACE", "FI_SOCKETS_IFACE", "FI_UDP_IFACE"),
    *("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"),
)
# Leaving these out, rather than listing the rest, keeps shared memory and the GPUs' own paths.
_NETWORK_TRANSPORTS = {"UCX_TLS": "tcp", "OMPI_MCA_btl": "tcp,uct,ofi,usnic,openib"}


def for_ranks(env: Mapping[str, str]) -> dict[str, str]:
    """Settings for the libraries that carry the ranks' data. The user's own choices stay."""
    added = {name: _INTERFACE for name in _INTERFACE_VARIABLES if name not in env}
    for name, transports in _NETWORK_TRANSPORTS.items():
        if not env.get(name):
            added[name] = f"^{transports}"
        elif env[name].startswith("^"):
            added[name] = f"{env[name]},{transports}"
    return added


def for_listeners(env: Mapping[str, str]) -> dict[str, str]:
    """Preload loopback_module.c, which only Linux has. rank.py takes these additions back."""
    spec = importlib.util.find_spec("distkit.launch.launchers._loopback")
    if spec is None or spec.origin is None:
        return {}
    # By folder and name, since a path in LD_PRELOAD cannot hold a space.
    last = dict(zip(("LD_LIBRARY_PATH", "LD_PRELOAD"), os.path.split(spec.origin)))
    added = {name: ":".join(filter(None, (env.get(name), last[name]))) for name in last}
    return added | {LOOPBACK: "all"}
