"""The agent's features. Each also works alone in `langchain.agents.create_agent`."""

from typing import TYPE_CHECKING

from benthic._lazy import exports

if TYPE_CHECKING:
    from .approvals import ApprovalMiddleware as ApprovalMiddleware
    from .async_subagents import AsyncSubAgent as AsyncSubAgent
    from .async_subagents import AsyncSubAgentMiddleware as AsyncSubAgentMiddleware
    from .async_subagents import TaskEvent as TaskEvent
    from .budget import Budget as Budget
    from .budget import BudgetMiddleware as BudgetMiddleware
    from .caching import PromptCachingMiddleware as PromptCachingMiddleware
    from .environment import EnvironmentMiddleware as EnvironmentMiddleware
    from .filesystem import FilesystemMiddleware as FilesystemMiddleware
    from .filesystem import FilesystemPermission as FilesystemPermission
    from .guard import LoopGuardMiddleware as LoopGuardMiddleware
    from .memory import MemoryMiddleware as MemoryMiddleware
    from .patch_tool_calls import PatchToolCallsMiddleware as PatchToolCallsMiddleware
    from .retry import RetryMiddleware as RetryMiddleware
    from .rubric import GRADER_SYSTEM_PROMPT as GRADER_SYSTEM_PROMPT
    from .rubric import RUBRIC_GRADER_MESSAGE_SOURCE as RUBRIC_GRADER_MESSAGE_SOURCE
    from .rubric import CriterionEval as CriterionEval
    from .rubric import CriterionFail as CriterionFail
    from .rubric import CriterionPass as CriterionPass
    from .rubric import GraderResponse as GraderResponse
    from .rubric import GraderVerdict as GraderVerdict
    from .rubric import RubricEvaluation as RubricEvaluation
    from .rubric import RubricMiddleware as RubricMiddleware
    from .rubric import RubricResult as RubricResult
    from .rubric import RubricState as RubricState
    from .skills import SkillMetadata as SkillMetadata
    from .skills import SkillsMiddleware as SkillsMiddleware
    from .skills import SkillsState as SkillsState
    from .skills import SkillToolResolver as SkillToolResolver
    from .subagents import CompiledSubAgent as CompiledSubAgent
    from .subagents import SubAgent as SubAgent
    from .subagents import SubAgentMiddleware as SubAgentMiddleware
    from .summarization import DEEPAGENTS_DEFAULT_SUMMARY_PROMPT as DEEPAGENTS_DEFAULT_SUMMARY_PROMPT
    from .summarization import SummarizationMiddleware as SummarizationMiddleware
    from .summarization import SummarizationToolMiddleware as SummarizationToolMiddleware
    from .summarization import create_summarization_tool_middleware as create_summarization_tool_middleware
    from .syntax import SyntaxCheckMiddleware as SyntaxCheckMiddleware
    from .todos import TodoListMiddleware as TodoListMiddleware
    from .unsupported_content import UnsupportedContentMiddleware as UnsupportedContentMiddleware
    from .verification import VerificationMiddleware as VerificationMiddleware
else:
    __all__, __getattr__ = exports(
        __name__,
        {
            ".approvals": "ApprovalMiddleware",
            ".async_subagents": "AsyncSubAgent AsyncSubAgentMiddleware TaskEvent",
            ".budget": "Budget BudgetMiddleware",
            ".caching": "PromptCachingMiddleware",
            ".environment": "EnvironmentMiddleware",
            ".filesystem": "FilesystemMiddleware FilesystemPermission",
            ".guard": "LoopGuardMiddleware",
            ".memory": "MemoryMiddleware",
            ".patch_tool_calls": "PatchToolCallsMiddleware",
            ".retry": "RetryMiddleware",
            ".rubric": "GRADER_SYSTEM_PROMPT RUBRIC_GRADER_MESSAGE_SOURCE CriterionEval "
            "CriterionFail CriterionPass GraderResponse GraderVerdict "
            "RubricEvaluation RubricMiddleware RubricResult RubricState",
            ".skills": "SkillMetadata SkillsMiddleware SkillsState SkillToolResolver",
            ".subagents": "CompiledSubAgent SubAgent SubAgentMiddleware",
            ".summarization": "DEEPAGENTS_DEFAULT_SUMMARY_PROMPT SummarizationMiddleware "
            "SummarizationToolMiddleware create_summarization_tool_middleware",
            ".syntax": "SyntaxCheckMiddleware",
            ".todos": "TodoListMiddleware",
            ".unsupported_content": "UnsupportedContentMiddleware",
            ".verification": "VerificationMiddleware",
        },
    )
