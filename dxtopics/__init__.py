"""Disease topics over age from first diagnoses, and exact Bayesian networks."""

import lazy_loader

from dxtopics.files import find_room_for_pytensor

__version__ = "0.2.0"

# The public names are listed in __init__.pyi and load on first use, because importing PyMC alone takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# PyTensor reads its settings once, as it is imported.
find_room_for_pytensor()
