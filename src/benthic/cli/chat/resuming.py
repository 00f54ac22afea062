"""Coming back to a thread in the chat: `/resume`, `/fork`, and the recent conversation."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from langchain_core.messages import AIMessage, AnyMessage
from rich.console import Console
from rich.text import Text

from benthic._core.messages import is_user_turn
from benthic.cli.chat import describe, picker
from benthic.cli.chat.terminal import Markdown
from benthic.cli.common import Failure, count, safe, warn
from benthic.cli.session import threads
from benthic.cli.session.events import is_typed
from benthic.cli.session.session import Session

_TURNS, _CALLS = 3, 5
_USER_LINES, _EARLIER_REPLY_LINES = 6, 12


async def switch(session: Session, name: str) -> bool:
    """Move to the thread that `name` is the id or the start of. With no name, the user picks one, or not."""
    folder = session.project.folder
    if name:
        thread: threads.Thread | None = threads.resolve(name, folder)
    else:
        others = [each for each in threads.recent(folder) if each.id != session.thread_id]
        if not others:
            raise Failure("This folder has no other thread.")
        thread = await picker.pick(others)
    if thread is None:
        return False
    threads.find_in(folder, thread.id)
    folders = [name for name in thread.settings.get("add_dir", ()) if not _is_reached(Path(name), session)]
    obstacle = _why_not_here(thread, session, needs_folders=bool(folders))
    if obstacle:
        raise Failure(f"That thread {obstacle}. Open it with: benthic --thread {shlex.quote(thread.id)}")
    for added in folders:
        try:
            session.add_folder(added)
        except Failure as error:
            warn(f"Ignored in add_dir: {error}")
    session.thread_id = thread.id
    return True


def _is_reached(folder: Path, session: Session) -> bool:
    return any(map(folder.is_relative_to, session.policy.folders))


def _why_not_here(thread: threads.Thread, session: Session, *, needs_folders: bool) -> str | None:
    """What the thread keeps that an open session can't take on, as the rest of a sentence about it."""
    if thread.settings.get("sandbox", "none") != session.settings.sandbox:
        return "has another sandbox"
    if needs_folders and session.settings.sandbox == "docker":
        return "has folders that this container lacks"
    if thread.settings.get("learning") is False and session.learning is not None:
        return "is kept out of learning"
    return None


async def fork(session: Session, name: str) -> str:
    """Move to a copy of the session's thread, and return what to tell the user."""
    original = session.thread_id
    session.thread_id = await session.fork(name or None)
    return (
        f"This is now thread {session.thread_id}, a fork of {original}. To go back: /resume {original}\n"
        "Both work on the same files. Here, /undo takes back only the turns that come after the fork."
    )


async def show_recent(session: Session, console: Console) -> None:
    """Show the last few turns of a thread that is taken up again: the last reply whole, the rest in short."""
    messages = await session.messages()
    starts = [place for place, message in enumerate(messages) if is_user_turn(message)]
    if not starts:
        return
    heading = f"\nThread {session.thread_id}, {count(len(starts), 'turn')} so far"
    if len(starts) > _TURNS:
        heading += f". For the earlier ones: benthic threads show {session.thread_id}"
    console.print(safe(heading), style="dim")
    starts = starts[-_TURNS:]
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=True):
        _show_turn(console, messages[start:end], is_last=end == len(messages))
    if await session.unfinished():
        console.print("Its last turn didn't finish: /continue goes on with it.", style="yellow")


def _show_turn(console: Console, messages: Sequence[AnyMessage], *, is_last: bool) -> None:
    console.print()
    for message in filter(is_typed, messages):
        console.print(Text.assemble(("> ", "bold cyan"), safe(_start_of(message.text, _USER_LINES))))
    replies = [message for message in messages if isinstance(message, AIMessage)]
    calls = [call for reply in replies for call in reply.tool_calls if call["name"] not in describe.PLANNING]
    if len(calls) > _CALLS:
        console.print(f"  … {count(len(calls) - _CALLS, 'earlier call')}", style="dim")
    for call in calls[-_CALLS:]:
        describe.show_past_call(console, call)
    answer = replies[-1].text.strip() if replies else ""
    if answer:
        console.print(Markdown(answer if is_last else _start_of(answer, _EARLIER_REPLY_LINES)))


def _start_of(text: str, lines: int) -> str:
    start = "\n".join(text[: lines * 80].split("\n")[:lines])
    return text if start == text else f"{start} …"
