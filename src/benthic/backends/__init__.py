"""The places where an agent's files can live."""

from typing import TYPE_CHECKING

from benthic._lazy import exports

if TYPE_CHECKING:
    from .bubblewrap import BubblewrapSandbox as BubblewrapSandbox
    from .composite import CompositeBackend as CompositeBackend
    from .context_hub import ContextHubBackend as ContextHubBackend
    from .docker import DockerSandbox as DockerSandbox
    from .filesystem import FilesystemBackend as FilesystemBackend
    from .langsmith import LangSmithSandbox as LangSmithSandbox
    from .local_shell import DEFAULT_EXECUTE_TIMEOUT as DEFAULT_EXECUTE_TIMEOUT
    from .local_shell import LocalShellBackend as LocalShellBackend
    from .object_store import ObjectStoreBackend as ObjectStoreBackend
    from .policy import PolicyBackend as PolicyBackend
    from .protocol import BackendProtocol as BackendProtocol
    from .protocol import SandboxBackendProtocol as SandboxBackendProtocol
    from .sandbox import BaseSandbox as BaseSandbox
    from .state import StateBackend as StateBackend
    from .store import NamespaceFactory as NamespaceFactory
    from .store import StoreBackend as StoreBackend
else:
    __all__, __getattr__ = exports(
        __name__,
        {
            ".bubblewrap": "BubblewrapSandbox",
            ".composite": "CompositeBackend",
            ".context_hub": "ContextHubBackend",
            ".docker": "DockerSandbox",
            ".filesystem": "FilesystemBackend",
            ".langsmith": "LangSmithSandbox",
            ".local_shell": "DEFAULT_EXECUTE_TIMEOUT LocalShellBackend",
            ".object_store": "ObjectStoreBackend",
            ".policy": "PolicyBackend",
            ".protocol": "BackendProtocol SandboxBackendProtocol",
            ".sandbox": "BaseSandbox",
            ".state": "StateBackend",
            ".store": "NamespaceFactory StoreBackend",
        },
    )
