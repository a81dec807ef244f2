"""What gpubuf still holds, by its own accounts and by those of the stand-in driver."""

import fake_driver

import gpubuf as gb


def is_live(label):
    return any(allocation.label == label for allocation in gb.allocations())


def held_after_trim():
    gb.synchronize()
    gb.trim()
    return [fake_driver.held_bytes(resource) for resource in ("device", "pinned", "managed")]
