"""`benthic setup`, which a first chat runs too: choose a model, try it, and save the choice.

Every chat starts with `needs_model`, so whatever is slow to import waits until it is used.
"""

import getpass
import importlib.util
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from benthic._core.models import DEFAULT_MODELS, model_from_environment
from benthic.cli.common import Failure, Interrupted, home, read_text, run_async, safe, short_path
from benthic.cli.session.saved_keys import keys_file, save_key, saved_key
from benthic.cli.settings import PROJECT_FILE

# Each provider's name, the variable for its key, and its package.
_PROVIDERS = (
    ("Anthropic", "ANTHROPIC_API_KEY", "langchain-anthropic"),
    ("OpenAI", "OPENAI_API_KEY", "langchain-openai"),
    ("Google Gemini", "GOOGLE_API_KEY", "langchain-google-genai"),
    ("DeepSeek", "DEEPSEEK_API_KEY", "langchain-deepseek"),
)
_WAYS = (
    *(f"{name}: paste an API key" for name, _, _ in _PROVIDERS),
    "Ollama, by its address",
    "llama.cpp, LM Studio, vLLM or any other chat-completions URL",
    "No model yet: watch the demo",
)
_LISTED_MODELS = 20


@dataclass(frozen=True)
class _Choice:
    model: str
    base_url: str | None = None
    context_window: int | None = None
    key: str | None = None


def needs_model(flags: Mapping[str, Any], thread_id: str | None) -> bool:
    """Whether nothing at all names a model, a server or a provider's key."""
    import tomllib

    names = ("model", "base_url")
    if any(flags.get(name) or os.environ.get(f"BENTHIC_{name.upper()}") for name in names):
        return False
    if model_from_environment():
        return False
    for path in (home() / "config.toml", Path(PROJECT_FILE)):
        try:
            values = tomllib.loads(read_text(path) or "")
        except tomllib.TOMLDecodeError:  # loading the settings will say what is wrong
            return False
        if any(map(values.get, names)):
            return False
    if thread_id is None:
        return True
    from benthic.cli.session import threads

    return threads.find(thread_id) is None


def set_up_if_needed(flags: Mapping[str, Any], thread_id: str | None) -> None:
    if needs_model(flags, thread_id):
        print("Benthic has no model yet.")
        set_up()
        print()


def set_up() -> None:
    """Ask until a model is saved. The demo, if it is chosen, ends the program."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        from benthic.cli.session.models import WAYS_TO_A_MODEL

        raise Failure(f"`benthic setup` needs a terminal. {WAYS_TO_A_MODEL}", 2)
    with suppress(ImportError):
        import readline  # noqa: F401  (it gives `input` the arrow keys)
    saved_key("")  # a damaged file is reported now, and not after the last answer
    while True:
        try:
            choice = _choose()
            if _works(choice) or _ask("Save it all the same? [y/N]").lower() in ("y", "yes"):
                break
        except Failure as failure:
            print(safe(str(failure)))
    _save(choice)


def _choose() -> _Choice:
    print("\nHow do you want to get a model? Ctrl-C leaves.")
    for number, way in enumerate(_WAYS, 1):
        print(f"  {number}  {way}")
    numbers = [str(number) for number in range(1, len(_WAYS) + 1)]
    answer = _ask("Number:")
    while answer not in numbers:
        answer = _ask(f"Type a number from 1 to {len(_WAYS)}:")
    place = numbers.index(answer)
    if place < len(_PROVIDERS):
        return _provider(*_PROVIDERS[place])
    if place == len(_PROVIDERS):
        return _ollama()
    if place == len(_PROVIDERS) + 1:
        return _server()
    from benthic.cli.commands.demo import run_demo

    status = run_async(run_demo({}))
    print("Run `benthic` again when you have a key or a server.")
    raise SystemExit(status)


def _provider(name: str, variable: str, package: str) -> _Choice:
    _require(package, name)
    key = _ask_key(f"Your {name} API key (it isn't shown):")
    if not key:
        raise Failure("No key was given.")
    if os.environ.get(variable):
        print(f"{variable} is set. While it is, it counts in place of the saved key.")
    provider, _, default = DEFAULT_MODELS[variable].partition(":")
    return _Choice(f"{provider}:{_ask('Model', default).removeprefix(f'{provider}:')}", key=key)


def _ollama() -> _Choice:
    # Through Ollama's /v1 there is no way to name a window, and it would cut long prompts silently.
    _require("langchain-ollama", "Ollama")
    url = _ask_url("Ollama's address", "http://localhost:11434").removesuffix("/v1")
    name = _ask_model(f"{url}/v1", None, "Is Ollama running there, and has it pulled a model?")
    while True:
        window = re.sub(r"[,_ ]", "", _ask("Context window in tokens; more takes more memory", "32768"))
        if window.isdecimal() and int(window) > 0:
            return _Choice(f"ollama:{name}", url, int(window))


def _server() -> _Choice:
    print("llama.cpp is usually at http://localhost:8080/v1, and LM Studio at http://localhost:1234/v1.")
    url = _ask_url("The server's URL", "").removesuffix("/chat/completions")
    if not urlsplit(url).path:
        url += "/v1"
    key = _ask_key("Its API key, or Enter for none (it isn't shown):")
    return _Choice(f"openai:{_ask_model(url, key, 'Is it running, and is the key right?')}", url, key=key)


def _require(package: str, name: str) -> None:
    importlib.invalidate_caches()  # it may have been installed since the last try
    if importlib.util.find_spec(package.replace("-", "_")) is None:
        raise Failure(
            f"{name} needs a package. Install it where Benthic is, then choose again:\n"
            f"  {sys.executable} -m pip install {package}"
        )


def _ask_model(url: str, key: str | None, hint: str) -> str:
    from benthic.cli.session.models import served_models

    served = served_models(url, key or "")
    if not served:
        print(safe(f"{url} listed no models. {hint}"))
        name = _ask("The model's name, or Enter to go back:")
        if not name:
            raise Failure("Nothing was saved.")
        return name
    if len(served) == 1:
        return served[0]
    numbered = {str(number): name for number, name in enumerate(served[:_LISTED_MODELS], 1)}
    for number, name in numbered.items():
        print(safe(f"  {number:>2}  {name}"))
    if len(served) > _LISTED_MODELS:
        print(f"      and {len(served) - _LISTED_MODELS} more")
    answer = _ask("The model's number or name", "1")
    return numbered.get(answer, answer)


def _works(choice: _Choice) -> bool:
    """Send one short request, and say how it went."""
    from benthic.cli.session import models

    print(safe(f"Trying {choice.model} with one short request..."), flush=True)
    options = models.ModelOptions(context_window=choice.context_window)
    model = models.make_model(choice.model, choice.base_url, options, key=choice.key or "")
    try:
        next(model.stream("Reply with the word OK."))  # a slow model needn't finish
    except Exception as error:
        # Its other lines advise on flags. Some servers quote the key that they refuse.
        cause = models.explain(error, choice.model, choice.base_url).splitlines()[0]
        print(safe(cause.replace(choice.key, "***") if choice.key else cause))
        return False
    print("It answers.")
    return True


def _save(choice: _Choice) -> None:
    import tomlkit
    from tomlkit.items import Item

    path = home() / "config.toml"
    try:
        document = tomlkit.parse(read_text(path) or "")
    except ValueError as error:
        raise Failure(f"{path} isn't valid TOML, so nothing was saved: {error}", 2) from None
    for name in ("model", "base_url", "context_window"):  # the last two described the earlier model
        if getattr(choice, name) is not None:
            document[name] = getattr(choice, name)
        elif name in document:
            removed = document.item(name)
            del document[name]
            if isinstance(removed, Item) and removed.trivia.comment:
                document.add(tomlkit.comment(removed.trivia.comment.lstrip("# ")))
    owner = choice.base_url or choice.model.partition(":")[0]
    try:
        if choice.key or saved_key(owner):
            save_key(owner, choice.key or "")
        path.write_text(tomlkit.dumps(document), encoding="utf-8")
    except OSError as error:
        raise Failure(f"Can't write {error.filename}: {error.strerror}.") from None
    if choice.key:
        print(safe(f"The key is in {short_path(keys_file())}, which only you can read."))
    print(safe(f"Saved in {short_path(path)}. `benthic setup` changes it."))


def _ask(question: str, default: str | None = None) -> str:
    if default is not None:
        question += f" [{default}]:" if default else ":"
    try:
        return input(f"{question} ").strip() or default or ""
    except EOFError:
        raise Interrupted from None


def _ask_url(question: str, default: str) -> str:
    from benthic._core.model_size import is_local

    url = _ask(question, default).rstrip("/")
    try:
        if url and "://" not in url:
            url = ("http://" if is_local(urlsplit(f"//{url}").hostname or "") else "https://") + url
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url:
            return url
    except ValueError:
        pass
    raise Failure("That is no address. One looks like http://localhost:8080/v1")


def _ask_key(question: str) -> str | None:
    while True:
        try:
            key = getpass.getpass(f"{question} ").strip().strip("\"'")
        except EOFError:
            raise Interrupted from None
        if re.fullmatch(r"[!-~]*", key):
            return key or None
        print("A key has no spaces or special characters. Paste the key alone.")
