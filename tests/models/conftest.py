import pytest
import torch


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    # Test workers share the cores, and PyTorch's threads then spend their time waiting.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
