"""What the Python tests and tools share: a private daemon, a raw peer and wire tensors."""

from harness.daemon import Daemon, build_folder
from harness.peer import Code, Invoke, Kernel, Peer, RpcError, Tcp
from harness.tensors import DTYPES, array, from_bfloat16, strided, tensor, to_bfloat16

__all__ = [
    "DTYPES",
    "Code",
    "Daemon",
    "Invoke",
    "Kernel",
    "Peer",
    "RpcError",
    "Tcp",
    "array",
    "build_folder",
    "from_bfloat16",
    "strided",
    "tensor",
    "to_bfloat16",
]
