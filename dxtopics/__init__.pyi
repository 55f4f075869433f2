from .cohort import Cohort as Cohort
from .cohort import CohortReport as CohortReport
from .cohort import read_cohort as read_cohort
from .datasets import nafld as nafld
from .errors import DxtopicsError as DxtopicsError
from .errors import DxtopicsWarning as DxtopicsWarning
from .inference.networks.brute_force import BruteForce as BruteForce
from .inference.networks.junction_tree import JunctionTree as JunctionTree
from .inference.networks.message_passing import MessagePassing as MessagePassing
from .models.networks.files import read_network as read_network
from .models.networks.network import Network as Network
from .models.networks.network import chest_clinic as chest_clinic
from .models.networks.table import Table as Table

__version__: str
from .inference.topics.model import TopicModel as TopicModel
from .models.topics.priors import Priors as Priors
