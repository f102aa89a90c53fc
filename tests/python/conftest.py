import faulthandler
import os

import pytest

import gpus
import warpverbs as wv
from support import Pair

# Other tests may hold the default ports.
os.environ["WARPVERBS_PORTS"] = "20000-29999"
os.environ["WARPVERBS_LANES"] = "2"
os.environ["WARPVERBS_PATH"] = "roce"
os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
os.environ.pop("WARPVERBS_ADDRESS", None)
os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"  # Streams of one process wait for each other.
STDERR = pytest.StashKey[int]()


def pytest_configure(config):
    config.stash[STDERR] = os.dup(2)  # Before it is captured.


@pytest.fixture(autouse=True)
def watchdog(pytestconfig):
    """Tests of waits give them an hour, so one that does not end shows as a hang, ended here."""
    limit = float(os.environ.get("WARPVERBS_TEST_LIMIT", "200"))
    faulthandler.dump_traceback_later(limit, exit=True, file=pytestconfig.stash[STDERR])
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def pair():
    with Pair() as made:
        yield made


@pytest.fixture
def nic():
    with wv.Nic() as made:
        yield made


@pytest.fixture(scope="session")
def gpu(tmp_path_factory):
    """A real one through PyTorch if there is one, and otherwise the emulated driver."""
    return gpus.open_any(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cuda_torch(torch):
    if not gpus.has_real_gpu() or not torch.cuda.is_available():
        gpus.skip("PyTorch has no GPU here")
    return torch


@pytest.fixture
def cupy():
    if not gpus.has_real_gpu():
        gpus.skip("there is no GPU")
    return pytest.importorskip("cupy")
