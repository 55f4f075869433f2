from .errors import DxtopicsError as DxtopicsError
from .errors import DxtopicsWarning as DxtopicsWarning

__version__: str
