"""Keeping a command's long output in the sandbox, and sending back only its ends."""

import re
import secrets

from benthic.backends._shell.scripts import quote
from benthic.backends.protocol import ExecuteOffloadResult, ExecuteResponse

_LINES, _BYTES = 5, 2000  # of each end


class Offload:
    """`script` runs the command; `result` reads what the sandbox made of that."""

    def __init__(self, command: str, path: str, max_inline_bytes: int, max_capture_bytes: int) -> None:
        self._mark, self._most = secrets.token_hex(8), max_capture_bytes
        # The second reader keeps the command from dying of a closed pipe once the file is full.
        self.script = f"""( p={quote(path)}; c={quote(command)}
mkdir -p "${{p%/*}}/" 2>/dev/null && (: >"$p") 2>/dev/null || {{ eval "$c"; exit; }}
s=$({{ {{ (eval "$c") 2>&1 3>&-; echo $? >&3; }} |
{{ head -c {max_capture_bytes} >"$p"; cat >/dev/null; }}; }} 3>&1)
n=$(wc -c <"$p")
if [ $n -le {max_inline_bytes} ] && [ $n -lt {max_capture_bytes} ]
then echo {self._mark} $s; cat "$p"; rm -f "$p"
else echo {self._mark} $s $n $(wc -l <"$p")
head -n {_LINES} "$p" | head -c {_BYTES}; echo {self._mark}; tail -c {_BYTES} "$p" | tail -n {_LINES}; fi )"""

    def result(self, response: ExecuteResponse) -> ExecuteOffloadResult:
        found = re.search(self._mark + r" (\d+)(?: (\d+) (\d+))?\r?\n", response.output)
        if not found:
            return ExecuteOffloadResult(False, response)
        status, body = int(found[1]), response.output[found.end() :]
        if not found[2]:
            return ExecuteOffloadResult(False, ExecuteResponse(body, status, response.truncated))
        size, ends = int(found[2]), int(found[3])
        head, _, tail = body.partition(self._mark + "\n")
        overlap = len(head.encode()) + len(tail.encode()) - size
        if overlap >= 0:
            preview = head + tail.encode()[overlap:].decode(errors="replace")
        else:
            omitted = max(0, ends - head.count("\n") - tail.count("\n"))
            cut = f"{omitted} lines" if omitted else f"{-overlap} bytes"
            preview = head.removesuffix("\n") + f"\n... [{cut} truncated] ...\n" + tail
        return ExecuteOffloadResult(True, ExecuteResponse(preview, status, size >= self._most), overlap < 0)
