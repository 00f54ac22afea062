from ._batch import BatchResult as BatchResult
from ._client import AsyncClient as AsyncClient
from ._client import Client as Client
from ._cluster import Cluster as Cluster
from ._cluster import WorkersError as WorkersError
from ._runs import Run as Run
from ._worker import BuildError as BuildError
from ._worker import run_worker as run_worker
