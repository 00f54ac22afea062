"""Serves an agent to web front ends over AG-UI. It needs the extra `ag-ui`."""

try:
    from benthic.ag_ui._app import create_app, thread_config
except ModuleNotFoundError as error:
    error.add_note('benthic.ag_ui needs an extra. In a clone, run: pip install ".[ag-ui]"')
    raise

__all__ = ["create_app", "thread_config"]
