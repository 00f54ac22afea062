"""Outside memory engines. Each adapter imports its client on first use."""

from typing import TYPE_CHECKING

from benthic._lazy import exports

if TYPE_CHECKING:
    from ._protocol import Engine as Engine
    from .hindsight import HindsightEngine as HindsightEngine
    from .honcho import HonchoEngine as HonchoEngine
    from .mem0 import Mem0Engine as Mem0Engine
    from .openviking import OpenVikingEngine as OpenVikingEngine
else:
    __all__, __getattr__ = exports(
        __name__,
        {
            "._protocol": "Engine",
            ".hindsight": "HindsightEngine",
            ".honcho": "HonchoEngine",
            ".mem0": "Mem0Engine",
            ".openviking": "OpenVikingEngine",
        },
    )
