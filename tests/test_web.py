"""`fetch_url` against a loopback server. Every name goes through a fake resolver, which leads only there."""

import base64
import contextlib
import gzip
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from benthic import cancel, create_deep_agent
from benthic.testing import ScriptedModel, call
from benthic.web import create_fetch_url
from benthic.web._download import is_public
from tests.support.agents import by_task, decide, results, task, thread
from tests.support.providers import ModelServer

HTML = {"Content-Type": "text/html"}
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        site.requests.append((self.headers["Host"].rpartition(":")[0], self.path))
        status, headers, body = site.pages[self.path]
        with contextlib.suppress(OSError):
            if callable(body):
                body(self.wfile)
                return
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Site:
    def __init__(self):
        self.pages, self.requests, self.lookups = {}, [], []
        self.closing = threading.Event()
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.http.site, self.port = self, self.http.server_port

    def serve(self, path, body=b"", headers=HTML, status=200, host="site.test"):
        self.pages[path] = status, headers, body
        return f"http://{host}:{self.port}{path}"

    def resolve(self, host, port):
        self.lookups.append(host)
        if port != self.port or host == "unknown.test":
            raise OSError("Name or service not known")
        return ["127.0.0.1"]

    def tool(self, **options):
        return create_fetch_url(**{"allow_private": ["site.test"], "resolver": self.resolve, **options})

    def fetch(self, url, **options):
        return self.tool(**options).invoke({"url": url})


@pytest.fixture
def site():
    site = Site()
    threading.Thread(target=site.http.serve_forever, args=(0.01,), daemon=True).start()
    yield site
    site.closing.set()
    site.http.shutdown()
    site.http.server_close()


def test_a_page_comes_as_markdown(site, run):
    url = site.serve(
        "/docs/a",
        b"<html><head><title>Tides</title><style>p{}</style><body><h1>High &amp; low</h1>"
        b"<script>track()</script><p>See <a href='b'>snake_case</a>.</p>"
        b"<img alt=dot src='data:image/png,AAAA'>"
        b"<pre>x = 1\n  y = 2</pre><table><tr><th>A</th></tr><tr><td>1</td></tr></table>",
    )
    agent = create_deep_agent(ScriptedModel([call("fetch_url", url=url), "Done."]), [site.tool()])
    assert results(run(agent, "Read it."))[0].text == (
        f"Title: Tides\n\n# High & low\n\nSee [snake_case]({url[:-1]}b).\n\n![dot]()\n\n"
        "```\nx = 1\n  y = 2\n```\n\n| A |\n| --- |\n| 1 |"
    )
    assert site.requests == [("site.test", "/docs/a")]
    assert site.lookups == ["site.test"]  # the connection went to the checked address, with no second lookup


@pytest.mark.parametrize(
    ("headers", "body", "text"),
    [
        ({"Content-Type": "text/html; charset=gbk"}, "<p>潮汐</p>".encode("gbk"), "潮汐"),
        (HTML, "<meta charset=koi8-r><p>Прилив</p>".encode("koi8-r"), "Прилив"),
        (HTML, "\ufeff<p>Marée</p>".encode("utf-16-le"), "Marée"),
        (HTML, "<p>Marée</p>".encode(), "Marée"),
        (HTML, b"<b>" * 1500 + b"deep", "deep"),
        (HTML, b"", "[The page has no text.]"),
        ({"Content-Type": "text/plain; charset=latin-1"}, "Marée <b>".encode("latin-1"), "Marée <b>"),
        ({"Content-Type": "text/plain; charset=none"}, "Marée".encode(), "Marée"),
        ({"Content-Type": "application/json", "Content-Encoding": "gzip"}, gzip.compress(b"[1]"), "[1]"),
        ({}, b"untyped", "untyped"),
    ],
    ids=range(10),
)
def test_kinds_of_text(site, headers, body, text):
    assert site.fetch(site.serve("/", body, headers)).text == text


def test_pages_hold_the_whole_text_and_cost_one_download(site):
    text = "".join(f"line {number}\n" for number in range(30))
    url, tool = site.serve("/", text.encode(), {"Content-Type": "text/plain"}), site.tool(page_chars=100)
    pages = [tool.invoke({"url": url, "page": page}).text for page in (1, 2, 3, 4)]
    assert pages[0].endswith("[Page 1 of 3. Go on with page=2.]")
    assert "".join(page.rpartition("\n[Page")[0] for page in pages[:3]) == text
    assert pages[3] == "Error: There is no page 4: the last is 3."
    assert len(site.requests) == 1
    assert site.tool(page_chars=100).invoke({"url": url, "page": 2}).text == pages[1]  # as after a restart


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_an_image_and_a_pdf_reach_the_model(site, api):
    image = site.serve("/dot", PNG, {"Content-Type": "image/png"})
    pdf = site.serve("/paper.pdf", b"%PDF-1.4 tides", {"Content-Type": "application/octet-stream"})
    with ModelServer([[call("fetch_url", url=image), call("fetch_url", url=pdf)], "Done."]) as server:
        create_deep_agent(server.client(api), [site.tool()]).invoke({"messages": ["Look."]})
    sent = str(server.requests[-1].body)
    assert base64.b64encode(PNG).decode() in sent
    assert base64.b64encode(b"%PDF-1.4 tides").decode() in sent


def test_which_addresses_are_public():
    private = (
        "127.0.0.1 10.0.0.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 255.255.255.255 "
        ":: ::1 fe80::1%eth0 fc00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 "
        "64:ff9b::10.0.0.1 2002:a00:1:: 168.63.129.16 ::ffff:168.63.129.16 192.0.0.192"
    )
    assert [address for address in private.split() if is_public(address)] == []
    assert all(map(is_public, ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::93.184.216.34"]))


def test_a_private_address_is_refused_unless_its_name_is_allowed(site):
    url = site.serve("/", b"inside")
    for allowed in ([], ["127.0.0.1"], ["test"], [f"site.test:{site.port + 1}"]):
        assert "site.test has a private address" in site.fetch(url, allow_private=allowed).text
    assert "private address" in site.fetch(site.serve("/", b"inside", host="127.0.0.1")).text
    assert site.requests == []
    for allowed in (["SITE.test"], [f"site.test:{site.port}"]):
        assert site.fetch(url, allow_private=allowed).text == "inside"


def test_each_redirect_is_checked(site):
    inside = site.serve("/inside", b"inside", host="other.test")
    site.serve("/away", headers={"Location": inside}, status=302)
    near = site.serve("/near", headers={"Location": "away"}, status=301)
    assert "other.test has a private address" in site.fetch(near).text
    both = ["site.test", "other.test"]
    assert site.fetch(near, allow_private=both, cross_host_redirects=False).text.endswith(f"fetch {inside}")
    assert ("other.test", "/inside") not in site.requests
    assert site.fetch(near, allow_private=both).text == f"[Fetched from {inside}]\ninside"


def test_a_proxy_in_the_environment_is_not_used(site, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{site.port}")
    monkeypatch.setenv("no_proxy", "")
    assert site.fetch(site.serve("/", b"direct")).text == "direct"


def test_https_checks_the_certificate_against_the_name(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=site.test"
    files = ["-addext", "subjectAltName=DNS:site.test", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    site, context = Site(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    site.http.socket = context.wrap_socket(site.http.socket, server_side=True)
    threading.Thread(target=site.http.serve_forever, args=(0.01,), daemon=True).start()
    try:
        url = site.serve("/", b"secure").replace("http:", "https:")
        assert site.fetch(url).text == "secure"
        other = site.fetch(url.replace("site", "other"), allow_private=["other.test"])
        assert "certificate" in other.text and other.status == "error"
    finally:
        site.http.shutdown()
        site.http.server_close()


@pytest.mark.parametrize(
    ("status", "headers", "body", "error"),
    [
        (404, HTML, b"<p>No such tide</p>", "answered HTTP 404.\nNo such tide"),
        (302, {"Location": "/"}, b"", "Gave up after 10 redirects"),
        (302, {"Location": "file:///notes.txt"}, b"", "Only whole http and https URLs"),
        (200, {"Content-Length": "5000"}, b"", "limit of 1,000 bytes"),
        (200, {}, b"x" * 5000, "limit of 1,000 bytes"),
        (200, {"Content-Encoding": "gzip"}, gzip.compress(b"x" * 5000), "limit of 1,000 bytes"),
        (200, {"Content-Encoding": "gzip"}, gzip.compress(b"x" * 500)[:-9], "cut short"),
        (200, {"Content-Length": "500"}, b"half", "Could not fetch"),
        (200, {"Content-Type": "application/zip"}, b"PK\3\4\0\0\0\1" * 9, "is application/zip"),
    ],
    ids=range(9),
)
def test_a_failure_names_its_cause(site, status, headers, body, error):
    result = site.fetch(site.serve("/", body, headers, status), max_bytes=1000)
    assert result.status == "error" and error in result.text


def test_a_bad_url_names_its_cause(site):
    assert "Only whole http and https URLs" in site.fetch("site.test/page").text
    assert "not valid" in site.fetch("http://site.test:port/").text
    assert "no port 99999" in site.fetch("http://site.test:99999/").text
    assert "Could not find the host unknown.test" in site.fetch(site.serve("/", host="unknown.test")).text


def test_the_time_limit_covers_headers_that_drip_and_a_lookup_that_hangs(site, run):
    def drip(out):
        out.write(b"HTTP/1.0 200 OK\r\nX-Slow: ")
        while not site.closing.wait(0.02):
            out.write(b"a")

    url = site.serve("/", drip)
    agent = create_deep_agent(ScriptedModel([call("fetch_url", url=url), "Done."]), [site.tool(timeout=0.3)])
    assert "limit of 0.3 seconds" in results(run(agent, "Read it."))[0].text
    hung = site.fetch(url, timeout=0.1, resolver=lambda host, port: site.closing.wait() and [])
    assert "limit of 0.1 seconds" in hung.text


def test_a_cancel_ends_a_download(site, run):
    def hang(out):
        cancel(agent, thread())
        site.closing.wait()

    agent = create_deep_agent(ScriptedModel([call("fetch_url", url=site.serve("/", hang))]), [site.tool()])
    state = run(agent, "Read it.", "1")
    assert state["stop_reason"] == "cancelled" and "cancel" in results(state)[0].text


def test_a_subagent_asks_before_it_fetches(site, run):
    url = site.serve("/", b"tides")
    model = by_task({"go": [task("read"), "Done."], "read": [call("fetch_url", url=url), "Read."]})
    agent = create_deep_agent(
        model, [site.tool()], interrupt_on={"fetch_url": True}, checkpointer=InMemorySaver()
    )
    assert run(agent, "go", "1")["__interrupt__"] and site.lookups == []
    run(agent, decide("approve"), "1")
    assert model.requests[-2][-1].text == "tides"


def test_bad_settings_are_refused():
    with pytest.raises(TypeError, match="list of hosts"):
        create_fetch_url(allow_private="site.test")
    for entry in ("http://site.test", "*.test", "", "site.test:port"):
        with pytest.raises(ValueError, match="host and port"):
            create_fetch_url(allow_private=[entry])
    with pytest.raises(ValueError, match="timeout must be positive"):
        create_fetch_url(timeout=0)
    assert create_fetch_url(allow_private=["::1", "[::1]:80"]).name == "fetch_url"
