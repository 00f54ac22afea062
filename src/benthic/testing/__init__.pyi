from .conformance import BackendConformance as BackendConformance
from .scripted import ScriptedModel as ScriptedModel
from .scripted import call as call
