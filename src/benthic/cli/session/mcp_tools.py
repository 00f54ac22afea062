"""An MCP server's tools as the agent's: names, schemas and results in forms that providers take."""

import base64
import hashlib
import io
import json
import mimetypes
import re
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

import anyio
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from mcp import types

from benthic._core.media import Block, text_block
from benthic.cli.common import warn
from benthic.cli.session.mcp import safe_name
from benthic.cli.session.mcp_connection import CallFailed, Connection
from benthic.text.encodings import text_of

_NAME_LENGTH = 64  # the most that providers take, for a tool or an argument
_BRANCHES = ("allOf", "anyOf", "oneOf")
_RESTARTED = "[The server was started again for this call. What it held in memory is gone.]"
_WEB_IMAGES = ("PNG", "JPEG", "GIF", "WEBP")
# Anthropic's limits, which are the strictest: a side in a request with many images, and 5 MB once encoded.
_IMAGE_PIXELS, _IMAGE_BYTES = 2000, 3_750_000
_PDF_BYTES = 20 * 1024 * 1024


class McpTool(BaseTool):
    """One tool of a server. Its metadata has the names as they were written, `mcp_server` and `mcp_tool`."""

    connection: Connection
    own_name: str
    own_arguments: dict[str, str]
    """The server's name for each argument that the model knows by another."""

    def _run(self) -> Any:
        raise NotImplementedError("An MCP tool runs only in an async agent.")

    # LangChain takes `config`, `run_manager` and `callbacks` for itself only where a signature names them.
    async def _arun(self, /, **arguments: Any) -> tuple[list[Block], dict[str, Any] | None]:
        arguments = {self.own_arguments.get(name, name): value for name, value in arguments.items()}
        try:
            result, restarted = await self.connection.call(self.own_name, arguments)
        except CallFailed as error:
            raise ToolException(str(error)) from None
        blocks = await anyio.to_thread.run_sync(content_of, result)
        if restarted:
            blocks.append(text_block(f"\n{_RESTARTED}"))
        if result.is_error:
            raise ToolException("".join(block.get("text", f"[{block['type']}]") for block in blocks))
        if result.structured_content is None:
            return blocks, None
        return blocks, {"structured_content": result.structured_content}


def tools_of(connections: Iterable[Connection]) -> list[BaseTool]:
    """The tools that the servers have listed. One that no request could hold is left out, with a warning."""
    listed = [(connection, tool) for connection in connections for tool in connection.listed]
    names = tool_names([(connection.name, tool.name) for connection, tool in listed])
    tools: list[BaseTool] = []
    for (connection, tool), name in zip(listed, names, strict=True):
        try:
            schema, own_arguments = fitted_schema(tool.input_schema)
            made = McpTool(
                name=name,
                description=tool.description or tool.title or "",
                args_schema=schema,
                response_format="content_and_artifact",
                handle_tool_error=True,
                metadata={"mcp_server": connection.name, "mcp_tool": tool.name},
                connection=connection,
                own_name=tool.name,
                own_arguments=own_arguments,
            )
            convert_to_openai_tool(made)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            warn(f"The tool {tool.name!r} of {connection.name!r} is left out. Its schema is faulty: {error}")
        else:
            tools.append(made)
    return tools


def tool_names(pairs: list[tuple[str, str]]) -> list[str]:
    """A distinct name for each pair of a server's name and its tool's.

    These names are in people's settings and threads, so the rule can't change: the end of `server__tool`,
    and of several that come to one name, the last keeps it.
    """
    plain = [safe_name(f"{server}__{tool}")[-_NAME_LENGTH:] for server, tool in pairs]
    keeper = dict(zip(plain, pairs, strict=True))
    return [
        name if keeper[name] == pair else _marked(name, pair) for name, pair in zip(plain, pairs, strict=True)
    ]


def _marked(name: str, original: object) -> str:
    """The name with a mark that tells it from others, and is the same at every start."""
    digest = hashlib.sha256(json.dumps(original).encode()).hexdigest()[:6]
    return f"{name[-(_NAME_LENGTH - 7) :]}_{digest}"


def fitted_schema(schema: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The schema as a plain object, and the server's name for each argument that had to be renamed.

    Providers refuse a whole request for one tool with no `properties`, or with a choice at its top. What
    this loosens, the server still checks.
    """
    properties, required = _arguments(schema, schema)
    names = {}
    for name in properties:
        names[name] = name
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name):
            names[name] = _marked(safe_name(name), name)
    dropped = (*_BRANCHES, "$ref", "enum", "not", "required", "title", "description")
    fitted = {key: value for key, value in schema.items() if key not in dropped}
    fitted |= {"type": "object", "properties": {names[name]: each for name, each in properties.items()}}
    if required:
        fitted["required"] = [names[name] for name in dict.fromkeys(required) if name in names]
    return _completed(fitted, top=True), {new: old for old, new in names.items() if new != old}


def _arguments(schema: Any, root: Mapping[str, Any], depth: int = 0) -> tuple[dict[str, Any], list[str]]:
    """The properties of an object and of all its branches, and those that every call needs."""
    if not isinstance(schema, Mapping) or depth > 8:
        return {}, []
    properties, required = dict(schema.get("properties") or {}), list(schema.get("required") or ())
    branches = [(kind, branch) for kind in _BRANCHES for branch in schema.get(kind) or ()]
    if "$ref" in schema:
        target = root
        for part in schema["$ref"].split("/")[1:]:
            target = target[part]
        branches.append(("allOf", target))
    for kind, branch in branches:
        more, needed = _arguments(branch, root, depth + 1)
        for name, each in more.items():
            if properties.setdefault(name, each) != each and kind != "allOf":
                properties[name] = {"anyOf": [properties[name], each]}
        if kind == "allOf":
            required += needed
    return properties, required


def _completed(schema: Any, *, top: bool = False) -> Any:
    """A copy in which each array says what it holds, which OpenAI demands, and an open object says so."""
    if isinstance(schema, list):
        return [_completed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for key in ("items", "prefixItems", "additionalProperties", *_BRANCHES):
        if key in copy:
            copy[key] = _completed(copy[key])
    for key in ("properties", "$defs", "definitions"):
        if isinstance(copy.get(key), dict):
            copy[key] = {name: _completed({} if each is True else each) for name, each in copy[key].items()}
    kinds = copy["type"] if isinstance(copy.get("type"), list) else [copy.get("type")]
    if "array" in kinds:
        copy.setdefault("items", {})
    if "object" in kinds and not top and not copy.get("properties"):
        copy.setdefault("additionalProperties", True)
    return copy


def content_of(result: types.CallToolResult) -> list[Block]:
    """A result as text, images and PDFs. Providers refuse an empty result or text, so there is none."""
    blocks = [_block(each) for each in result.content]
    blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
    has_text = any(isinstance(each, types.TextContent) and each.text.strip() for each in result.content)
    if result.structured_content is not None and not has_text:
        blocks.insert(0, text_block(json.dumps(result.structured_content, ensure_ascii=False)))
    for block in blocks[:-1]:
        if block["type"] == "text" and not block["text"].endswith("\n"):
            block["text"] += "\n"  # or the texts would run together where they are joined
    return blocks or [text_block("(The tool gave no output.)")]


def _block(content: types.ContentBlock) -> Block:
    if isinstance(content, types.TextContent):
        return text_block(content.text)
    if isinstance(content, types.ResourceLink):  # as an attachment, the provider would try to fetch it
        details = [content.title or content.name, content.mime_type, content.description]
        return text_block(f"Link to {content.uri}: {'; '.join(filter(None, details))}")
    if isinstance(content, types.ImageContent | types.AudioContent):
        return _binary(content.data, content.mime_type)
    resource = content.resource
    if isinstance(resource, types.TextResourceContents):
        return text_block(f"{resource.uri}:\n{resource.text}")
    return _binary(resource.blob, resource.mime_type or "application/octet-stream")


def _binary(encoded: str, stated_type: str) -> Block:
    """Bytes, judged by what they are and not by their stated type. What no model takes goes to a file."""
    try:
        data = base64.b64decode(re.sub(r"^data:[^,]*,", "", encoded))
    except ValueError:
        return text_block(f"[The server sent {stated_type} that isn't valid base64.]")
    image = _image(data)
    if image is not None:
        return image
    if data.startswith(b"%PDF") and len(data) <= _PDF_BYTES:
        return {**_attachment("file", data, "application/pdf"), "filename": "result.pdf"}
    if re.match(r"text/|application/octet-stream|.*(json|xml|yaml)", stated_type):
        text = text_of(data)
        if text is not None:
            return text_block(text)
    suffix = mimetypes.guess_extension(stated_type) or ""
    with tempfile.NamedTemporaryFile(prefix="benthic-mcp-", suffix=suffix, delete=False) as file:
        file.write(data)
    return text_block(f"[{len(data):,} bytes of {stated_type} can't be shown. They are saved in {file.name}]")


def _image(data: bytes) -> Block | None:
    """The image, converted or scaled down if a provider would refuse it. None if it is no sound image."""
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(data), formats=[*_WEB_IMAGES, "BMP", "TIFF"])
        image.load()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    is_small = max(image.size) <= _IMAGE_PIXELS and len(data) <= _IMAGE_BYTES
    if is_small and image.format in _WEB_IMAGES and not getattr(image, "is_animated", False):
        return _attachment("image", data, f"image/{image.format.lower()}")
    scaled, output = image.convert("RGBA"), io.BytesIO()
    scaled.thumbnail((_IMAGE_PIXELS, _IMAGE_PIXELS))
    scaled.save(output, "PNG")
    if output.tell() <= _IMAGE_BYTES:
        return _attachment("image", output.getvalue(), "image/png")
    output = io.BytesIO()
    scaled.convert("RGB").save(output, "JPEG")
    return _attachment("image", output.getvalue(), "image/jpeg")


def _attachment(kind: str, data: bytes, mime_type: str) -> Block:
    return {"type": kind, "base64": base64.b64encode(data).decode(), "mime_type": mime_type}
