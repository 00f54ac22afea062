from tests.support.command import benthic, project  # noqa: F401
