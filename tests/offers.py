"""Offers an array through one protocol alone, as another library's array would come."""


class DLPackOf:
    """Hides every protocol of an array but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class InterfaceOf:
    """Hides every protocol of an array but __cuda_array_interface__."""

    def __init__(self, array):
        self._array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__
