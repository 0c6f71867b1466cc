import pytest

from fencepost.algorithms.calls import calling
from fencepost.runtime.arrays import kernels
from fencepost.runtime.launch.kernel import dispatcher_of


def forget_our_kernels():
    calling._kernel.cache_clear()
    copier = dispatcher_of(kernels.copy_element)
    copier.reset(copier.definition)


@pytest.fixture
def device(each_kind_of_code):
    forget_our_kernels()
    yield each_kind_of_code
    forget_our_kernels()
