"""The host loops for processors without AVX2 pass the same checks as the ones chosen here."""

import itertools

import pytest
from support import DIRECTIONS, NUMBERS
from test_conversion import check_conversion
from test_workloads import WORKLOADS, check_gather, check_scatter

pytestmark = pytest.mark.isolated(GPUBUF_DISABLE_AVX2="1")


def test_conversions():
    for src_dtype, dst_dtype in itertools.product(NUMBERS, repeat=2):
        check_conversion(src_dtype, dst_dtype, ["host"])


def test_workloads():
    for workload in WORKLOADS.values():
        check_gather(workload, *DIRECTIONS["host"])
        check_gather(workload, *DIRECTIONS["upload"])
        check_scatter(workload, *DIRECTIONS["download"])
