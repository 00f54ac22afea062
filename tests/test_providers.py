"""Each provider's real client, against a loopback server that enforces that provider's rules."""

import os
import subprocess

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from benthic import create_deep_agent
from benthic._core.models import DEFAULT_MODELS, model_from_environment, resolve_model
from benthic._core.retrying import is_overflow
from benthic._core.usage import cost_usd, token_counts
from benthic.testing import call
from tests.support import wire_others as wire
from tests.support.command import benthic, in_new_process, project, served_by  # noqa: F401
from tests.support.long_run import long_run
from tests.support.providers import HttpError, ModelServer, Usage
from tests.support.services import ROOT, TOOLS, missing

BEDROCK = "bedrock_converse:us.anthropic.claude-sonnet-5-5"


@pytest.fixture(autouse=True)
def no_cloud_credentials(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")


def client(spec, url):
    provider = spec.partition(":")[0]
    if provider.startswith("bedrock"):
        keys = {"aws_access_key_id": "id", "aws_secret_access_key": "secret"}
        return resolve_model(spec, endpoint_url=url, region_name="us-east-1", **keys)
    if provider == "ollama":
        # Each turn has its own event loop, which a kept connection wouldn't outlive.
        return resolve_model(spec, base_url=url, client_kwargs={"headers": {"connection": "close"}})
    if provider == "openrouter":
        return resolve_model(spec, base_url=url + "/v1", api_key="key")
    url = url if provider == "anthropic" else url + "/v1"
    return resolve_model(spec, base_url=url, api_key="key", default_headers={"connection": "close"})


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("spec", "rules", "api", "returned"),
    [
        ("openai:devstral", wire.StrictTemplate, "openai", ""),
        ("openai:gpt-5.6", None, "responses", "encrypted_content"),
        ("anthropic:claude-fable-5-1", wire.ThinkingClaude, "anthropic", "signature"),
        (BEDROCK, None, "bedrock", "signature"),
        ("deepseek:deepseek-v4-pro", wire.DeepSeek, "openai", "reasoning_content"),
        ("openai:a-thinking-model", wire.DeepSeek, "openai", "reasoning_content"),
        ("openai:gemini-3.8-flash", wire.GeminiChatCompletions, "openai", "thought_signature"),
        ("ollama:qwen3:8b", None, "ollama", ""),
    ],
)
def test_a_long_thread_breaks_no_rule(spec, rules, api, returned, streamed, tmp_path):
    server = long_run(tmp_path / "work", lambda url: client(spec, url), rules=rules, streamed=streamed)
    assert {request.api for request in server.requests} == {api}
    assert returned in str(server.requests[-1].body)
    if api == "bedrock":
        assert all("cachePoint" in str(request.body) for request in server.requests if request.tools)


def test_geminis_client_in_its_own_environment(tmp_path):
    python = TOOLS / "gemini/bin/python"
    if not python.exists():
        missing("Gemini's client", ".ci/install gemini")
    command = [python, "-m", "tests.support.long_run", tmp_path]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "src")}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("name", "refusals"), [("claude-sonnet-5-5", 0), ("a-gateways-alias", 1)])
def test_thinking_is_dropped_only_behind_a_changed_prompt(name, refusals, run):
    saver = InMemorySaver()
    script = [call("ls", path="/"), "One.", "Two.", call("ls", path="/"), "Three."]
    with ModelServer(script, rules=wire.ThinkingClaude) as server:
        model = client(f"anthropic:{name}", server.url)
        for prompt in ("Plan.", "Plan.", "Act."):
            run(create_deep_agent(model, system_prompt=prompt, checkpointer=saver), "Go", thread="t")
        assert len(server.invalid) == refusals
        server.invalid.clear()
    assert [str(request.body).count("'signature'") for request in server.requests] == [0, 1, 2, 0, 1]


def test_reasoning_goes_to_no_other_model(run):
    with ModelServer(["One."], rules=wire.DeepSeek) as server:
        said = run(create_deep_agent(client("openai:thinker", server.url)), "Go")["messages"]
    with ModelServer(["Two."], rules=wire.StrictTemplate) as server:
        given = [*said, AIMessage("More."), HumanMessage("And"), HumanMessage("again")]
        stored = run(create_deep_agent(client("openai:devstral", server.url)), {"messages": given})
    assert server.requests[0].messages[-1].text == "And\n\nagain"
    assert [message.text for message in stored["messages"]] == ["Go", "One.", "More.", "And", "again", "Two."]


@pytest.mark.parametrize("provider", ["openai", "openrouter"])
def test_claude_through_openrouter_is_marked(provider):
    with ModelServer([call("ls", path="/"), "Done."]) as server:
        model = client(f"{provider}:anthropic/claude-sonnet-4.6", server.url)
        create_deep_agent(model, system_prompt="Be exact.").invoke({"messages": "Go"})
    for request in server.requests:
        system, *_, last = request.body["messages"]
        assert "cache_control" in system["content"][-1] and "cache_control" in last["content"][-1]


@pytest.mark.parametrize(
    "name", ["anthropic.claude-3-haiku-20240307-v1:0", "meta.llama3-3-70b-instruct-v1:0"]
)
def test_bedrock_models_without_a_cache_get_no_marker(name):
    with ModelServer(["Done."]) as server:
        create_deep_agent(client(f"bedrock_converse:{name}", server.url)).invoke({"messages": "Go"})
    assert "cachePoint" not in str(server.requests[0].body)


@pytest.mark.parametrize("key", DEFAULT_MODELS)
def test_each_key_chooses_a_current_model_with_a_price(key, monkeypatch):
    monkeypatch.setenv(key, "key")
    spec = model_from_environment()
    provider, _, name = spec.partition(":")
    assert cost_usd(name, provider, {"input_tokens": 1000}, {}) > 0
    if provider != "google_genai":  # its table is checked in its own environment
        with ModelServer() as server:
            profile = client(spec, server.url).profile
        assert profile["tool_calling"] and profile.get("status") != "deprecated"


@pytest.mark.parametrize(
    ("flags", "api"),
    [
        (["--model", "openai:gpt-5.6"], "responses"),
        (["--model", "openai:gpt-6.1-sol"], "responses"),
        (["--model", "openai:gpt-4.1"], "openai"),
        (["--model", "openai:gpt-oss-20b"], "openai"),
        (["--model", "openai:gpt-5.5", "--openai-api", "chat-completions"], "openai"),
        (["--model", "openai:local", "--openai-api", "responses"], "responses"),
    ],
)
@pytest.mark.parametrize("by_flag", [False, True])
def test_the_name_or_the_setting_chooses_openais_api(flags, api, by_flag, benthic, monkeypatch):  # noqa: F811
    with ModelServer(["Done."]) as server:
        monkeypatch.setenv("OPENAI_API_KEY", "key")
        monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/v1")
        where = ["--base-url", server.url + "/v1"] if by_flag else []
        ran = benthic("run", "Go", "--no-learning", *flags, *where)
    assert (ran.status, ran.out.strip()) == (0, "Done."), ran.err
    assert server.requests[0].api == api


def test_ollama_is_told_the_window(benthic):  # noqa: F811
    with ModelServer(["Done."] * 2) as server:
        flags = ["--model", "ollama:qwen3:8b", "--base-url", server.url, "--context-window", "32000"]
        assert benthic("run", "Go", "--no-learning", *flags).status == 0
        model = client("ollama:qwen3:8b", server.url)
        model.profile = {"max_input_tokens": 16000}
        create_deep_agent(model).invoke({"messages": "Go"})
    assert [request.body["options"]["num_ctx"] for request in server.requests] == [32000, 16000]


@pytest.mark.parametrize(("window", "warnings"), [(4096, 1), (32768, 0)])
def test_a_server_that_cuts_the_prompt_is_reported_once(window, warnings, run, caplog):
    def usage(request):
        return Usage(min(request.tokens, window), 5)

    with ModelServer([call("ls", path="/"), "Done."], usage=usage) as server:
        run(create_deep_agent(client("ollama:qwen3:8b", server.url)), "The pump ran. " * 2500)
    assert caplog.text.count("The server counted 4096 tokens") == len(caplog.records) == warnings


def test_a_proxy_is_used_and_nothing_is_said_of_it(project, monkeypatch):  # noqa: F811
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ModelServer(["Direct."]) as server, ModelServer(["Proxied."]) as proxy:
        monkeypatch.setenv("NO_PROXY", "example.invalid")
        direct = in_new_process("run", "Go", *served_by(server))
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        proxied = in_new_process("run", "Go", *served_by(server))
    assert (direct.out.strip(), proxied.out.strip()) == ("Direct.", "Proxied.")
    assert "transport" not in direct.err + proxied.err


@pytest.mark.parametrize(
    ("message", "overflows"),
    [
        ("prompt token count of 130000 exceeds the limit of 128000", True),
        ("Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8192", True),
        ("Input validation error: `inputs` must have less than 4096 tokens", True),
        ("Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens)", True),
        ("Input length 131393 exceeds maximum allowed token size 131072", True),
        ("Prompt exceeds max length", True),
        ("prompt too long", True),
        ("too many total text bytes: 9000001 > 9000000", True),
        ("ThrottlingException: Too many tokens, please wait before trying again.", False),
        ("max_tokens: 100000 > 64000, which is the maximum allowed number of output tokens", False),
        ("Invalid 'tools[0].function.name': string too long", False),
    ],
)
def test_overflows_are_told_from_other_refusals(message, overflows):
    with ModelServer([HttpError(400, message)]) as server, pytest.raises(Exception, match="400") as raised:
        server.client("openai").invoke("Go")
    assert is_overflow(raised.value) == overflows


def test_an_hours_cache_write_costs_twice_the_input():
    def price(**details):
        usage = {"input_tokens": 100_000, "input_token_details": details}
        return cost_usd("claude-sonnet-4-6", "anthropic", usage, {})

    assert price(cache_creation=0, ephemeral_1h_input_tokens=100_000) == pytest.approx(2 * price())
    assert price(cache_creation=0, ephemeral_5m_input_tokens=100_000) == pytest.approx(1.25 * price())


def test_the_flex_tier_has_its_own_prices_or_none():
    standard = {"input_tokens": 100_000, "input_token_details": {"cache_read": 90_000}}
    flex = {"input_tokens": 100_000, "input_token_details": {"flex_cache_read": 90_000, "flex": 10_000}}
    assert token_counts(flex) == token_counts(standard)
    assert cost_usd("gpt-5.5", "openai", flex, {}) == pytest.approx(
        cost_usd("gpt-5.5", "openai", standard, {}) / 2
    )
    assert cost_usd("gpt-4o", "openai", flex, {}) is None
    assert cost_usd("gpt-4o", "openai", flex, {}, limited=True) == cost_usd("gpt-4o", "openai", standard, {})


@pytest.mark.parametrize(
    ("name", "provider", "known"),
    [
        ("deepseek-r1:8b", "openai", False),
        ("deepseek-r1-distill-qwen-7b", "openai", False),
        ("gpt-oss:20b", "openai", False),
        ("mistral-small-3.2-24b.Q4_K_M.gguf", "openai", False),
        ("deepseek-v4-pro", "openai", True),
        ("claude-sonnet-4-6", "openai", True),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "amazon_bedrock", True),
        ("anthropic/claude-sonnet-4.6", "openrouter", True),
    ],
)
def test_a_local_model_is_not_priced_as_its_hosted_namesake(name, provider, known):
    assert (cost_usd(name, provider, {"input_tokens": 1000}, {}) is not None) == known
