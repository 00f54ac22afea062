"""The MCP servers that the user's `mcp.json` and a project's `.mcp.json` name."""

import json
import os
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from benthic.cli.common import Failure, did_you_mean, home, read_text, warn

PROJECT_FILE = ".mcp.json"
_WRAPPERS = ("mcpServers", "servers")  # the second is VS Code's
_COMMENTS = ("description", "$schema")


class OAuth(BaseModel):
    """What signing in needs where the authorization server doesn't register clients by itself."""

    model_config = ConfigDict(coerce_numbers_to_str=True, extra="allow")

    client_id: str | None = Field(None, alias="clientId")
    client_secret: str | None = Field(None, alias="clientSecret")
    issuer: str | None = None
    callback_port: int | None = Field(None, alias="callbackPort", gt=0, lt=65536)
    scopes: list[str] | str | None = None


class Server(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, extra="allow")

    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    oauth: OAuth | None = None
    disabled: bool = False
    startup_seconds: PositiveFloat = 60


def user_file() -> Path:
    return home() / "mcp.json"


def read_servers(path: Path, *, disabled: bool = False) -> dict[str, Server]:
    """One file's servers that are on, or with `disabled` those that are off.

    What is wrong with the file is a warning, since the agent can work without.
    """
    servers = {}
    for name, entry in _entries(path).items():
        try:
            server = Server.model_validate(entry)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, [name, *first["loc"]]))
            warn(f"{path}: {where}: {first['msg']}.")
            continue
        if bool(server.command) == bool(server.url):
            warn(f'{path}: server {name!r} needs either "command" or "url".')
            continue
        _warn_of_unknown_keys(server, f"{path}: {name}")
        if server.oauth:
            _warn_of_unknown_keys(server.oauth, f"{path}: {name}.oauth")
        if server.disabled == disabled:
            servers[name] = server
    return servers


def _entries(path: Path) -> dict[str, Any]:
    try:
        record = json.loads((read_text(path) or "").strip() or "{}")
    except Failure as error:
        warn(str(error))
        return {}
    except ValueError as error:
        warn(f"{path} isn't valid JSON: {error}")
        return {}
    if isinstance(record, dict):
        wrapper = next((key for key in _WRAPPERS if key in record and not _is_server(record[key])), None)
        if wrapper:
            record = record[wrapper]
    if not isinstance(record, dict) or _is_server(record):
        warn(f'{path} should hold {{"mcpServers": {{"NAME": {{...}}}}}}.')
        return {}
    return {name: entry for name, entry in record.items() if name != "$schema"}


def _is_server(entry: object) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("command") or entry.get("url"), str)


def _warn_of_unknown_keys(entry: BaseModel, where: str) -> None:
    known = [field.alias or name for name, field in type(entry).model_fields.items()]
    for key, value in (entry.model_extra or {}).items():
        if value and key not in _COMMENTS:
            warn(f"{where}: {key!r} is ignored. {did_you_mean(key, known)}".strip())


def expand(text: str) -> str:
    """Fill in `${NAME}` and `${NAME:-default}` from the environment."""

    def value(found: re.Match[str]) -> str:
        name, default = found.groups()
        if name not in os.environ and default is None:
            raise ValueError(f"the environment variable {name} isn't set")
        return os.environ.get(name) or default or ""

    return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", value, text)


def full_name(tool: object) -> str | None:
    """`mcp__server__tool`, uncut, as people's files name an MCP server's tool. None for any other tool."""
    metadata = getattr(tool, "metadata", None) or {}
    if "mcp_tool" not in metadata:
        return None
    return safe_name(f"mcp__{metadata['mcp_server']}__{metadata['mcp_tool']}")


def safe_name(name: str) -> str:
    """The name in the characters that every provider and file system takes."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)
