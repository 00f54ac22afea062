"""Finding keys, tokens and passwords in text, by their published shapes and by what introduces them."""

import re
from collections.abc import Iterator
from functools import cache

MASK = "[secret]"

_LABEL = r"(?:api[ _-]?key|(?:access|secret|private|account|auth)[ _-]?key|secret|token|密钥|令牌)"
_PASSWORD = r"(?:password|passwd|passphrase|pwd|_pass|密码|パスワード)"
_OTHER_WORDS = ("passwort", "kennwort", "contraseña", "mot de passe", "senha", "пароль", "비밀번호", "密碼")
_ANY_PASSWORD = rf"(?:{_PASSWORD}|{'|'.join(_OTHER_WORDS)}|Пароль)"  # ASCII patterns fold no other case
_IS = r"""["'`*]{0,2}[ \t]{0,8}(?:=>|:=|[:=：]|is\b:?|(?<= )(?:ist|est?|é|—) |是|为|は|는)[ \t*]{0,8}"""
_OF = r"(?: (?:for|of|to|on)(?: [\w.@'-]{1,40}){1,4}?)?"  # as in "the password for the staging database is"
_MIXED = r"(?=[\w/+-]{0,80}[a-z][A-Z])(?=[\w/+-]{0,80}[A-Za-z]\d[A-Za-z]|[\w/+-]{0,80}\d[A-Z]{2})[\w/+-]{24,}"
_STATE = (  # what people say of a password, other than its value
    r"(?:\w+(?:ed|ing|ble|al|ry|ive|ent|less)|(?:in)?(?:correct|valid|secure)|unknown|string|secret|private"
    r"|strong|simple|complex|random|unique|hidden|forgotten|elsewhere|needed|enough)\b"
)
_ARGUMENTS = r"(?: (?:[^\n|;&]|(?<=\\)\n){0,200}?)?"  # of one command, which may go on after a backslash
_PASSWORD_OPTION = (  # commands that take a password as a short option; after MySQL's, a space means a prompt
    rf"\b(?:mysql|mariadb)[\w-]{{0,10}}{_ARGUMENTS} -p(?![\d.]+:\d)|\bsshpass -p ?"
    rf"|\b(?:(?:docker|podman|az) login|mongo[a-z]{{0,7}}){_ARGUMENTS} -p (?![\d.]+:\d)"
    rf"|\bredis-cli{_ARGUMENTS} -a |(?<![\w.])(?:sqlcmd|zip|unzip){_ARGUMENTS} -P "
    rf"|\bldap[a-z]{{3,7}}{_ARGUMENTS} -w | -pass(?:in|out)? pass:| -(?:store|key)pass "
)

# The secret is the group `value` if there is one, and otherwise the match. A `guess` must look random too.
_SHAPES = (
    (
        "a private key",
        r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,9}-----"
        r"(?:(?:[^-]|-(?!----))*+-----END [A-Z ]{0,50}-----|(?:(?:\s|\\n)*+[A-Za-z0-9+/=]{16,})*)",
    ),
    (
        "an API key",
        r"(?<![\w-])sk-(?:(?:ant|proj|or|svcacct|admin)-[\w-]{16,}|(?=[\w-]{0,80}[A-Z\d]|\w{20})[\w-]{20,})",
    ),
    (
        "an API key",
        r"\b(?:[sr]k_(?:live|test)|whsec|gsk|lsv2_(?:pt|sk)|hf|r8|npm|dop_v1|shpat)_[A-Za-z0-9]{20,}\w*",
    ),
    ("an API key", r"\b(?:[sr]k_(?:live|test)_\w{10,}|(?:xai|pplx|tvly(?:-dev)?)-[A-Za-z0-9]{24,})"),
    ("an API key", r"\b(?:pypi-AgE[\w-]{20,}|SG\.[\w-]{16,64}\.[\w-]{16,})"),
    (
        "an API key",
        r"\b(?:(?:lin_api|ntn|sbp|glsa)_[A-Za-z0-9]{24,}|hvs\.[A-Z][\w-]{23,}"
        r"|(?:dckr_pat_|ATATT3|AGE-SECRET-KEY-1)[\w-]{20,})[\w=]*",
    ),
    ("an AWS access key", r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    ("a Google key", r"\b(?:AIza[\w-]{30,}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,})"),
    ("a GitHub token", r"\b(?:gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,})"),
    ("a GitLab token", r"\bgl(?:pat|rt|dt|ptt)-[\w-]{16,}"),
    ("a Slack token", r"\b(?:xox[abeprs]|xapp)-[\w-]{10,}|hooks\.slack\.com/services/[\w/]{20,}"),
    ("a Discord webhook", r"discord(?:app)?\.com/api/webhooks/\d+/[\w-]{20,}"),
    ("a Telegram token", r"(?<!\d)\d{8,10}:AA[\w-]{30,}"),
    ("a JSON web token", r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"),
    ("a password in a URL", r"://[^\s:/@]{0,100}:(?P<value>[^\s/]{1,200})@(?=[\w\[])"),
    ("a token", r"(?i)\b(?:bearer|authorization: *(?:basic|token)) +(?P<guess>[\w.~+/=-]{16,})"),
    ("a token", r"(?i)\bcookie: [^\n]{0,200}?(?:sess[a-z_]{0,8}|sid)=(?P<guess>[\w%.~+/=-]{16,})"),
    ("a token", r"(?:[?&](?:sig|X-Amz-Signature)=|client-key-data: )(?P<guess>[\w%+/=-]{24,})"),
    ("a key or token", rf"""(?i){_LABEL}{_OF}{_IS}["'`]?(?P<guess>[\w.~+/=-]{{12,}})"""),
    ("a key or token", rf"""(?i:key|secret|token)(?:{_IS}| )["'`]?(?P<value>{_MIXED})"""),
    ("a password", rf"""(?i){_PASSWORD}{_OF} is ["“](?P<value>[^\n"”]{{4,200}})["”]"""),
    ("a password", rf"(?m)(?i:{_PASSWORD}{_OF})(?: is|:) (?!{_STATE})(?P<value>[a-z]{{6,}})\.?$"),
    ("a password", r"(?:--password |\bcurl\b[^\n]{0,200}? (?:-u|--user) [\w.@-]+:)(?P<guess>[!#-&(-~]{6,})"),
    (
        "a password",
        rf"""(?:{_PASSWORD_OPTION})(?P<value>'[^'\n]{{1,200}}'|\\?"[^"\n]{{1,200}}"|[^\s"'`\\]+)""",
    ),
    (
        "a password",
        r"(?:\bPASSWORD|\bIDENTIFIED(?: WITH \w{1,40})? BY|(?i:\b(?:with|encrypted) password))"
        r" '(?P<value>[^'\n]{1,200})'",
    ),
    ("a password", r"\bmachine \S{1,200}\s{1,9}login \S{1,200}\s{1,9}password (?P<value>\S{1,200})"),
    ("a password", r"(?i)<password>(?P<value>[^<\s]{1,200})</password>"),
    ("a password", rf"""(?i){_PASSWORD}{_IS}["'](?P<value>[^\s"']{{4,200}})["']"""),
    (
        "a password",
        r"""(?:PASSWORD|PASSWD|password)=(?P<value>(?![Nn]one|password|self\.)[^\s"'`,;&)]{4,})""",
    ),
    ("a password", rf"""(?i){_ANY_PASSWORD}{_OF}{_IS}["'`]?(?P<guess>(?:(?!["'`,;])[!-~]){{6,}})"""),
)
# Text that says where a secret is kept, or stands in for one.
_REFERENCE = (
    r"""\\?["']?\$(?:[{(]|[A-Z_]+\b)|"""
    r"[<{\[%]|~/|\.{1,2}/|/[a-z]+/|\w+://|(?i:your|x{4}|\*{3}|\.{3}|(?:1)?password\W*$)"
    r"|[A-Z][A-Z\d]*(?:_[A-Z\d]+)+\W*$|[A-Za-z_.]+[(\[]"
    r"|[a-z\d-]+-(?:[a-z]+ed|char[a-z]*|bits?|bytes?|digits?)\W*$"  # "base64-encoded" describes one
)
# Every shape holds one of these words or a long run, and most text has neither.
_CLUES = (
    *("key", "secret", "token", "pass", "pwd", "://", "bearer", "auth", "curl", "slack", "xox", "xapp"),
    *("eyj", " -p", "redis-cli", "ldap", "identified", "cookie", "sig=", "密", "令牌", "パス", *_OTHER_WORDS),
)
_RUN = re.compile(r"[\w-]{16}", re.ASCII)


@cache
def _patterns() -> list[tuple[str, re.Pattern[str]]]:
    # ASCII, so that a key straight after a Chinese character starts at a word boundary.
    return [(kind, re.compile(shape, re.ASCII)) for kind, shape in _SHAPES]


def _spans(text: str) -> Iterator[tuple[int, int, str]]:
    if not (any(map(text.lower().__contains__, _CLUES)) or _RUN.search(text)):
        return
    for kind, pattern in _patterns():
        group: str | int = next(iter(pattern.groupindex), 0)
        for match in pattern.finditer(text):
            value = match[group]
            if group and re.match(_REFERENCE, value):
                continue
            if group == "guess" and not _looks_random(value):
                continue
            yield *match.span(group), kind


def _looks_random(value: str) -> bool:
    value = value.rstrip(".!?:)")
    return bool(re.search(r"\d|\w[!@#$%^&*+]", value)) or len(re.findall("[a-z][A-Z]", value)) > 3


def find_secret(text: str) -> str | None:
    """What kind of secret `text` holds, such as "a GitHub token", or None."""
    return next((kind for _, _, kind in _spans(text)), None)


def mask_secrets(text: str) -> str:
    """`text` with each secret replaced by `MASK`."""
    parts, done = [], 0
    for start, end, _ in sorted(_spans(text)):
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join(parts) + text[done:]
