from .cohort import Cohort as Cohort
from .cohort import CohortReport as CohortReport
from .cohort import read_cohort as read_cohort
from .datasets import nafld as nafld
from .errors import DxtopicsError as DxtopicsError
from .errors import DxtopicsWarning as DxtopicsWarning

__version__: str
