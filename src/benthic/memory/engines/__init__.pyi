from ._base import Engine as Engine
from .hindsight import HindsightEngine as HindsightEngine
from .honcho import HonchoEngine as HonchoEngine
from .mem0 import Mem0Engine as Mem0Engine
from .openviking import OpenVikingEngine as OpenVikingEngine
