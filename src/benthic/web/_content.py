"""What a download becomes for a model: Markdown, plain text or an attachment."""

import base64
import mimetypes
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin, urlsplit

from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

from benthic._core.errors import Refusal
from benthic.text.encodings import decode, is_binary
from benthic.web._download import Download

_HTML = ("text/html", "application/xhtml+xml")
_ATTACHED = {
    "image/png": "image",
    "image/jpeg": "image",
    "image/gif": "image",
    "image/webp": "image",
    "application/pdf": "file",
}
_UNSEEN = "title, script, style, template, svg, iframe"


def media_type_of(download: Download) -> str:
    """The type that the server names, or if it names none that says anything, that of the URL's suffix."""
    if download.media_type not in ("", "application/octet-stream", "binary/octet-stream"):
        return download.media_type
    return mimetypes.guess_type(urlsplit(download.url).path)[0] or "application/octet-stream"


def attachment(download: Download) -> dict[str, Any] | None:
    """A content block, if the download is an image or a PDF."""
    media_type = media_type_of(download)
    if media_type not in _ATTACHED or not download.body:
        return None
    encoded = base64.b64encode(download.body).decode()
    return {"type": _ATTACHED[media_type], "base64": encoded, "mime_type": media_type}


def text(download: Download) -> str:
    """The download as text, and HTML as Markdown. Raises Refusal if it isn't text."""
    media_type = media_type_of(download)
    if media_type in _HTML:
        return _markdown(download)
    if is_binary(download.body):
        raise Refusal(f"{download.url} is {media_type}, which is neither text nor a usual image or a PDF.")
    if download.charset:
        with suppress(LookupError, UnicodeError):
            return download.body.decode(download.charset)
    return decode(download.body).text


def _markdown(download: Download) -> str:
    page = BeautifulSoup(download.body, "html.parser", from_encoding=download.charset)
    title = page.title.get_text(" ", strip=True) if page.title else ""
    base = page.select_one("base[href]")
    start = _absolute(download.url, str(base["href"])) if base else download.url
    for tag in page.select(_UNSEEN):
        tag.extract()
    for selector, attribute in (("a[href]", "href"), ("img[src]", "src")):
        for tag in page.select(selector):
            tag[attribute] = _absolute(start, str(tag[attribute]))
    converter = MarkdownConverter(heading_style="ATX", escape_underscores=False, escape_asterisks=False)
    try:
        body = converter.convert_soup(page).strip()
    except RecursionError:  # hundreds of tags that are never closed
        body = page.get_text("\n", strip=True)
    if title:
        return f"Title: {title}\n\n{body}"
    return body


def _absolute(base: str, link: str) -> str:
    """Empty for a link that leads nowhere that can be fetched, such as an image written into the page."""
    if link.strip().lower().startswith(("data:", "javascript:")):
        return ""
    try:
        return urljoin(base, link.strip())
    except ValueError:
        return ""
