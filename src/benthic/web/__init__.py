"""A tool that reads the web. Pass `fetch_url` in `tools=`, or make one with `create_fetch_url`."""

from benthic.web._tool import create_fetch_url, fetch_url

__all__ = ["create_fetch_url", "fetch_url"]
