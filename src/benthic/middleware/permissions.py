"""`FilesystemPermission`, at the module path that deepagents also gives it."""

from benthic.middleware.filesystem import FilesystemPermission

__all__ = ["FilesystemPermission"]
