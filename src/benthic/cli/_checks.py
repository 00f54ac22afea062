"""The middleware with which the command checks the agent's work."""

from typing import Any

from benthic.cli._policy import Policy
from benthic.middleware import SyntaxCheckMiddleware, VerificationMiddleware
from benthic.middleware.verification._commands import ShellCommand


def checks_of_work(policy: Policy, *, attended: bool) -> list[Any]:
    """With nobody to approve a check, the agent is asked only for one that may run unasked.

    Any other would leave a script's finished run paused.
    """
    if attended or policy.mode == "everything" or "execute" in policy.tools:
        return [SyntaxCheckMiddleware(), VerificationMiddleware()]
    allowed = [prefix for prefix in policy.commands if ShellCommand(prefix).is_check]
    reminders = 2 if allowed else 0
    return [SyntaxCheckMiddleware(), VerificationMiddleware(max_reminders=reminders, checks=allowed)]
