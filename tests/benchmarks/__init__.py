"""Time gpubuf beside CuPy, PyTorch and the hardware's ceilings, in one run on one machine.

Every figure is the median wall time to completion, on random data that is rotated so that caches
are cold, and every contender's result is checked against NumPy. "Plain" is the fastest of the
peers' ordinary calls; "expert" is the fastest staging through pinned memory by hand.

The group "sweep" looks for cliffs among cases that are drawn from a seed, through every interface.
It sets gpubuf against the plain calls alone, and rotates over only four arrays.
"""
