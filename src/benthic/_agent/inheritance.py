"""What a subagent takes from its parent, and what from its own spec."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from benthic._agent.built_ins import built_ins
from benthic._agent.plan import Plan
from benthic._agent.profiles import join_prompts, profile_for
from benthic._core.models import resolve_model


def child_plan(parent: Plan, spec: Mapping[str, Any]) -> Plan:
    given = spec.get("model")
    model = parent.model if given is None else resolve_model(given)
    profile = parent.profile if given is None else profile_for(given, model)
    is_fork, general = spec.get("mode") == "fork", spec.get("automatic")

    inherited: Sequence[Any] = ()
    if is_fork:
        inherited, prompt = parent.middleware, join_prompts(parent.system_prompt, spec.get("system_prompt"))
    else:
        base = (general and general.system_prompt) or profile.base_system_prompt or spec.get("system_prompt")
        prompt = join_prompts(base, profile.system_prompt_suffix)
    child = replace(
        parent,
        role="fork" if is_fork else "subagent",
        name=spec["name"],
        model=model,
        profile=profile,
        small=parent.small and given is None,
        system_prompt=prompt,
        tools=_own(spec, "tools", parent.tools),
        permissions=_own(spec, "permissions", parent.permissions),
        interrupt_on=_own(spec, "interrupt_on", parent.interrupt_on),
        skills=parent.skills if is_fork or general else spec.get("skills") or None,
        memory=parent.memory if is_fork else None,
        subagents=parent.subagents if is_fork else (),
        response_format=spec.get("response_format"),
        budget=None,  # the parent's meter covers it
        learning=None,
    )
    if general:
        names = {each.name for part in built_ins(child) for each in part}
        inherited = [each for each in parent.middleware if each.name in names]
    merged = {each.name: each for each in (*inherited, *(spec.get("middleware") or ()))}
    return replace(child, middleware=list(merged.values()))


def _own(spec: Mapping[str, Any], key: str, inherited: Any) -> Any:
    return inherited if spec.get(key) is None else spec[key]
