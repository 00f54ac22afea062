"""The chat's /effort."""

from dataclasses import replace

from benthic.cli.common import Failure
from benthic.cli.session.effort import why_no_effort
from benthic.cli.session.session import Session
from benthic.cli.settings import checked


def run(session: Session, argument: str) -> str:
    """Set the effort, if `argument` names a level or "default". Returns a line that says what is in force."""
    assert session.model is not None
    name = session.settings.model
    if argument:
        effort = None
        if argument.lower() != "default":
            effort = checked({"effort": argument.lower()}, {"effort": "The effort"})["effort"]
            problem = why_no_effort(session.model, effort)
            if problem:
                raise Failure(f"{name} {problem}.")
        session.settings = replace(session.settings, effort=effort)
        session.use_model(name, session.settings.base_url)
    effort = session.settings.effort
    problem = why_no_effort(session.model, effort or "high")
    if problem:
        return f"Effort: the model's default. {name} {problem}."
    levels = (session.model.profile or {}).get("reasoning_effort_levels") or ["low", "medium", "high"]
    return f"Effort: {effort or 'default'}. /effort takes {', '.join(levels)} or default."
