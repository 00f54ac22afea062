"""`benthic` with no subcommand. The prompt is drawn first, and the agent is loaded while the user types.

So neither this module nor `prompt` may import anything slow at its top.
"""

import asyncio
import sys
from collections.abc import Mapping
from contextlib import AsyncExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from prompt_toolkit import print_formatted_text
from prompt_toolkit.formatted_text import FormattedText

from benthic._version import __version__
from benthic.cli.chat.prompt import Prompt, prompts_on
from benthic.cli.common import Interrupted, safe, short_path


async def run_chat(flags: Mapping[str, Any], thread_id: str | None, first_message: str | None = None) -> int:
    """Chat in the current folder until the user leaves, and return the exit status."""
    folder = Path.cwd()
    async with AsyncExitStack() as stack:
        stack.enter_context(prompts_on(sys.stdout))
        _greet(folder)
        prompt = await stack.enter_async_context(Prompt(folder))
        if first_message:
            prompt.sent.append(first_message)
        await prompt.show()
        try:
            await _offer_trust(folder, prompt)
        except Interrupted:
            return 130
        for module in ("benthic.cli.chat.loop", "benthic.cli.session.opening"):
            await asyncio.to_thread(import_module, module)
        from benthic.cli.chat.loop import Chat
        from benthic.cli.session.opening import open_session

        session = await stack.enter_async_context(open_session(folder, flags, thread_id))
        await asyncio.to_thread(session.agent)  # building the first one imports the rest
        await Chat(session, prompt).loop()
    return 0


def _greet(folder: Path) -> None:
    keys = "/help lists commands · Shift-Tab changes the mode · Ctrl-D leaves"
    title = [("bold ansicyan", f"Benthic {__version__}"), ("", f" · {safe(short_path(folder))}\n")]
    print_formatted_text(FormattedText([*title, ("dim", keys)]), include_default_pygments_style=False)


async def _offer_trust(folder: Path, prompt: Prompt) -> None:
    """Ask whether to trust the folder, if its files ask for anything that takes trust."""
    await asyncio.to_thread(import_module, "benthic.cli.session.trust")
    from benthic.cli.session import trust

    requests = await asyncio.to_thread(trust.open_requests, folder)
    if not requests:
        return
    from benthic.cli.chat.terminal import drop_typed_keys, read_line

    await prompt.make_way()
    drop_typed_keys()
    print("This folder's own files ask for:", *(f"  {safe(line)}" for line in requests), sep="\n")
    answer = (await read_line("Trust this folder? [y/N] ")).strip()
    if answer.lower() in ("y", "yes"):
        trust.set_trusted(folder, True)
    elif answer.lower() not in ("", "n", "no"):
        print("That counts as no. `benthic trust` trusts the folder.")
        prompt.keep_stray(answer)
    await prompt.show()
