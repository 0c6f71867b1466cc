import pytest

from fencepost.algorithms import calling
from fencepost.runtime.arrays import kernels


def forget_our_kernels():
    calling._kernel.cache_clear()
    kernels.copy_element._over.clear()


@pytest.fixture
def device(each_kind_of_code):
    forget_our_kernels()
    yield each_kind_of_code
    forget_our_kernels()
