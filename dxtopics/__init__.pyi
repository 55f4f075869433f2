from . import plots as plots
from .cohort import Cohort as Cohort
from .cohort import CohortReport as CohortReport
from .cohort import read_cohort as read_cohort
from .cohort.partitions import read_partitions as read_partitions
from .datasets import nafld as nafld
from .errors import DxtopicsError as DxtopicsError
from .errors import DxtopicsWarning as DxtopicsWarning
from .evaluation.holdout import evaluate as evaluate
from .evaluation.result import Evaluation as Evaluation
from .inference.networks.brute_force import BruteForce as BruteForce
from .inference.networks.junction_tree import JunctionTree as JunctionTree
from .inference.networks.message_passing import MessagePassing as MessagePassing
from .inference.topics.fitting import fit as fit
from .inference.topics.listings import source_em as source_em
from .inference.topics.model import TopicModel as TopicModel
from .inference.topics.own_draws import from_pymc as from_pymc
from .inference.topics.result import Fit as Fit
from .inference.topics.result import load as load
from .inference.topics.simulation import simulate as simulate
from .models.networks.files import read_network as read_network
from .models.networks.network import Network as Network
from .models.networks.network import chest_clinic as chest_clinic
from .models.networks.table import Table as Table
from .models.topics.priors import Priors as Priors
from .network_plots import plot_network as plot_network

__version__: str
