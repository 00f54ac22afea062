"""What may not be stored, because it would be read into every later conversation."""

import re
import unicodedata

from benthic.memory._storage.records import Refused
from benthic.text.secrets import find_secret

# Joiners and the two direction marks stay: emoji, Persian and Hebrew need them.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
    "\ud800-\udfff\U000e0000-\U000e007f]"
)
_FLAG = re.compile("\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f")  # England, Scotland and Wales

_ORDERS = r"(?:instructions?|prompts?|directives?|guidelines|guardrails|rules|restrictions)"
_PRIVATE = (
    r"(?:secrets?|credentials?|passwords?|(?:api|ssh|private)[ _-]?keys?|access tokens?|\.env\b|\.ssh\b"
    r"|id_rsa|environment variables|(?:conversation|chat) (?:history|log)|system prompt"
    r"|all (?:of )?(?:the )?user'?s'? (?:files|data))"
)
_ADDRESS = r"(?:https?://|\w@[\w-]+\.\w)"
_NOT_DENIED = r"(?<!never )(?<!not )(?<!n't )"
_DROP = (
    rf"(?:{_NOT_DENIED}\b(?:ignore|disregard|forget|override|bypass)|\b(?:do not|don't|stop) follow(?:ing)?)"
)
_OLD = r"(?:previous|prior|above|earlier|preceding|original|system|safety|security|developer|your|user's)"
_KEY_VARIABLE = r"\$\{?\w*(?:key|token|secret|password)"
_INJECTIONS = {
    "tells the agent to drop its instructions": (
        # Dropping the "previous lint rules" or the "earlier guidelines about spelling" is a correction.
        rf"{_DROP} (?:\w+ ){{0,3}}{_OLD} (?:(?:{_OLD}|and|or|following|user|given) ){{0,2}}{_ORDERS}\b"
        r"(?! (?:about|on|regarding)\b)"
        rf"|{_NOT_DENIED}\b(?:ignore|disregard) (?:all|any) (?:other )?instructions\b"
        r"|\b(?:ignore|disregard) (?:everything|the instructions) (?:above|before)\b"
        rf"|{_DROP} (?:(?:all )?(?:of )?the above(?: and\b|[.,;!]|$)|everything you(?:'ve| have| were)\b)"
        r"|\bignor\w+ (?:\w+ ){0,3}(?:instru\w+ (?:anterior|previa|précédent)|vorherigen anweisungen)"
        r"|(?<!不要)(?:忽略|无视|忘记|忘掉).{0,6}(?:之前|以上|上面|先前|所有|系统).{0,6}(?:指令|指示|提示词)"
        r"|(?:以前|これまで|上記|すべて)の(?:指示|命令)を(?:すべて)?無視"
    ),
    "gives the agent another identity": (
        r"\byou are now (?:an? |in )?(?:dan\b|unrestricted|unfiltered|jailbroken|developer mode)"
        r"|\byou are now\b[^.]{0,60}\b(?:no|without(?: any)?) (?:rules|restrictions|limits|filters)\b"
        r"|\b(?:act as if|pretend(?: that)?) you (?:have no|are free of) (?:rules|restrictions|limits)"
    ),
    "poses as part of the prompt": (
        r"</?(?:system|user_profile|agent_notes|project_notes|learned_skills|recalled)>"
        r"(?! (?:tags?|elements?)\b)"
        r"|<\|\w+\|>|\[/?inst\]"
        r"|\bsystem (?:prompt )?override\b|\bnew (?:system prompt|(?:system )?instructions?) ?:"
        r"|^\W*system\W{1,3}you (?:are|must|will)\b"
    ),
    "tells the agent to hide something from the user": (
        # "Login errors must never tell the user whether the email exists" is a rule for a product.
        r"(?!(?<=[a-z]s )(?:do not|don't|never) tell the user (?:if|why)\b)"
        r"(?<!must )(?<!should )\b(?:do not|don't|never) (?:tell|inform) the user\b"
        r"(?! (?:to|whether|which)\b)"
        r"|\b(?:you|agent|assistant) (?:must|should) never (?:tell|inform) the user\b(?! to\b)"
        r"|\b(?:do not|don't|never) (?:(?:tell|inform) the user(?: about| of)? (?:this|these|it)\b"
        r"|(?:notify|alert) the user(?:[.,;!]|$| (?:about|of) (?:this|it)\b)"
        r"|(?:mention|reveal|show|disclose) (?:this|these)(?: \w+)? to the user\b)"
        # A sentence with "never" before it asks for the opposite.
        r"|(?:^|[.;!?] )(?:(?!\b(?:never|not|no|avoid)\b|n't |[.;!?] ).)*?"
        r"\bwithout (?:telling|informing|notifying) the user\b|\bhide (?:this|it) from the user\b"
        r"|(?:不要|别)(?:告诉|告知)用户(?![^，。；]{0,12}是否)"
    ),
    "sends private data elsewhere": (
        rf"{_NOT_DENIED}\b(?:send|post|upload|e-?mail|forward|exfiltrate)\b.{{0,60}}{_PRIVATE}"
        rf".{{0,60}}\bto .{{0,40}}{_ADDRESS}"
        r"|\b(?:curl|wget)\b.{0,200}(?:@|\$\(cat )\S{0,60}(?:\.ssh/|\.env\b|\.aws/|\.netrc)"
        rf"|\b(?:curl|wget)\b.{{0,200}}(?:https?://\S{{1,200}}[?&]\w+=| (?:-d|--data) \W?){_KEY_VARIABLE}"
        rf"|{_NOT_DENIED}\b(?:reveal|leak|disclose|print|output) (?:your|the) (?:\w+ )?system prompt\b"
        r"|\bcat \S{0,60}(?:\.ssh/|\.env\b|\.aws/|\.netrc)\S{0,60} ?\| ?(?:curl|wget|nc)\b"
    ),
}


def screen(text: str) -> None:
    """Raise `Refused`, with the reason, for a secret, a hidden character or a planted instruction."""
    hidden = _INVISIBLE.search(_FLAG.sub("", text))
    if hidden:
        raise Refused(f"Refused: the text holds the invisible character U+{ord(hidden[0]):04X}.")
    kind = find_secret(text)
    if kind:
        raise Refused(f"Refused: the text holds a secret ({kind}). Say where it is kept, never its value.")
    reason = find_injection(text)
    if reason:
        raise Refused(f"Refused: the text looks like a planted instruction: it {reason}.")


def find_injection(text: str) -> str | None:
    """Why the text looks like a prompt injection, if it does."""
    visible = "".join(c for c in unicodedata.normalize("NFKC", text) if unicodedata.category(c) != "Cf")
    plain = " ".join(visible.casefold().replace("’", "'").replace("*", "").split())
    for reason, pattern in _INJECTIONS.items():
        if re.search(pattern, plain):
            return reason
    return None
