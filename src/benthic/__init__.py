"""Benthic: a harness for deep agents."""

from typing import TYPE_CHECKING

from benthic._lazy import exports

if TYPE_CHECKING:
    from ._version import __version__ as __version__
    from .graph import DeepAgentState as DeepAgentState
    from .graph import create_deep_agent as create_deep_agent
    from .journal import Journal as Journal
    from .journal import RewindResult as RewindResult
    from .journal import arewind as arewind
    from .journal import rewind as rewind
    from .middleware.async_subagents import AsyncSubAgent as AsyncSubAgent
    from .middleware.async_subagents import AsyncSubAgentMiddleware as AsyncSubAgentMiddleware
    from .middleware.budget import Budget as Budget
    from .middleware.filesystem import FilesystemMiddleware as FilesystemMiddleware
    from .middleware.filesystem import FilesystemPermission as FilesystemPermission
    from .middleware.filesystem import FsToolName as FsToolName
    from .middleware.memory import MemoryMiddleware as MemoryMiddleware
    from .middleware.rubric import RubricMiddleware as RubricMiddleware
    from .middleware.subagents import CompiledSubAgent as CompiledSubAgent
    from .middleware.subagents import SubAgent as SubAgent
    from .middleware.subagents import SubAgentMiddleware as SubAgentMiddleware
    from .profiles import GeneralPurposeSubagentProfile as GeneralPurposeSubagentProfile
    from .profiles import HarnessProfile as HarnessProfile
    from .profiles import HarnessProfileConfig as HarnessProfileConfig
    from .profiles import ProviderProfile as ProviderProfile
    from .profiles import register_harness_profile as register_harness_profile
    from .profiles import register_provider_profile as register_provider_profile
    from .subagent_files import load_subagents as load_subagents
else:
    __all__, __getattr__ = exports(
        __name__,
        {
            "._version": "__version__",
            ".graph": "DeepAgentState create_deep_agent",
            ".journal": "Journal RewindResult arewind rewind",
            ".middleware.async_subagents": "AsyncSubAgent AsyncSubAgentMiddleware",
            ".middleware.budget": "Budget",
            ".middleware.filesystem": "FilesystemMiddleware FilesystemPermission FsToolName",
            ".middleware.memory": "MemoryMiddleware",
            ".middleware.rubric": "RubricMiddleware",
            ".middleware.subagents": "CompiledSubAgent SubAgent SubAgentMiddleware",
            ".subagent_files": "load_subagents",
            ".profiles": "GeneralPurposeSubagentProfile HarnessProfile HarnessProfileConfig "
            "ProviderProfile register_harness_profile register_provider_profile",
        },
    )
