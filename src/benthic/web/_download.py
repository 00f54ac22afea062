"""Downloads one URL within limits, and only from addresses that were checked."""

import asyncio
import ipaddress
import socket
import ssl
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import httpx

from benthic._core.errors import Refusal
from benthic._version import __version__

Resolver = Callable[[str, int], Sequence[str]]

_MAX_REDIRECTS = 10
_CONNECT_SECONDS = 5  # for an address that isn't the host's last
_PORTS = {"http": 80, "https": 443}
_HEADERS = {
    "User-Agent": f"benthic/{__version__}",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
    "Accept-Encoding": "gzip",
}
_NAT64 = ipaddress.ip_network("64:ff9b::/96")  # the last four bytes are an IPv4 address
# Clouds serve a machine's own data here. `is_global` passes Azure's, and in older Pythons the other too.
_CLOUD_INTERNAL = (ipaddress.ip_network("168.63.129.16/32"), ipaddress.ip_network("192.0.0.0/24"))
_IPV6_UNICAST = ipaddress.ip_network("2000::/3")


@dataclass(frozen=True)
class Download:
    url: str  # after redirects
    status: int
    media_type: str
    charset: str | None
    body: bytes


def system_resolver(host: str, port: int) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


def is_public(address: str) -> bool:
    """Whether an IP address is one of the internet's. One that carries an IPv4 address is judged by that."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv4Address):
        return ip.is_global and not ip.is_multicast and not any(ip in each for each in _CLOUD_INTERNAL)
    carried = ip.ipv4_mapped or ip.sixtofour
    if ip in _NAT64:
        carried = ipaddress.IPv4Address(ip.packed[-4:])
    if carried is not None:
        return is_public(str(carried))
    return ip.is_global and ip in _IPV6_UNICAST


def allowed_host(entry: str) -> tuple[str, int | None]:
    """The host and port that an entry of `allow_private` names."""
    problem = f"allow_private takes a host, or a host and port, such as 'localhost:8000', not {entry!r}."
    if entry.count(":") > 1 and "[" not in entry:
        entry = f"[{entry}]"
    try:
        url = httpx.URL(f"//{entry}")
    except httpx.InvalidURL:
        raise ValueError(problem) from None
    if not url.host or any(character in entry for character in "/*@?# "):
        raise ValueError(problem)
    return _host(url), url.port


@dataclass(frozen=True)
class Downloader:
    allow_private: frozenset[tuple[str, int | None]]
    max_bytes: int
    timeout: float
    cross_host_redirects: bool
    resolver: Resolver

    async def get(self, given: str) -> Download:
        """Follow redirects to the final answer. Raises Refusal for anything that keeps it from coming."""
        try:
            async with asyncio.timeout(self.timeout):
                return await self._follow(httpx.URL(given.strip()))
        except TimeoutError:
            raise Refusal(f"{given} did not arrive within the limit of {self.timeout:g} seconds.") from None
        except (httpx.InvalidURL, UnicodeError) as error:
            raise Refusal(f"The URL is not valid: {error}", "invalid_arguments") from None
        except (httpx.HTTPError, zlib.error) as error:
            raise Refusal(f"Could not fetch {given}: {str(error) or type(error).__name__}") from None

    async def _follow(self, url: httpx.URL) -> Download:
        for _ in range(_MAX_REDIRECTS + 1):
            answer = await self._ask_host(url)
            if isinstance(answer, Download):
                return answer
            if not self.cross_host_redirects and _host(answer) != _host(url):
                raise Refusal(f"{url} redirects to another host. To go on, fetch {answer}", "denied")
            url = answer
        raise Refusal(f"Gave up after {_MAX_REDIRECTS} redirects, at {url}.")

    async def _ask_host(self, url: httpx.URL) -> Download | httpx.URL:
        *others, last = await self._checked_addresses(url)
        for address in others:
            try:
                return await self._ask(url, address, _CONNECT_SECONDS)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                continue
        return await self._ask(url, last, None)

    async def _checked_addresses(self, url: httpx.URL) -> list[str]:
        if url.scheme not in _PORTS or not url.host:
            raise Refusal(f"Only whole http and https URLs can be fetched, not '{url}'.", "invalid_arguments")
        host, port = _host(url), url.port
        if port is None:
            port = _PORTS[url.scheme]
        if not 0 < port < 65536:
            raise Refusal(f"The URL is not valid: there is no port {port}.", "invalid_arguments")
        try:
            addresses = await asyncio.to_thread(self.resolver, url.raw_host.decode(), port)
        except OSError as error:
            raise Refusal(f"Could not find the host {host}: {error}", "not_found") from None
        if not addresses:
            raise Refusal(f"Could not find the host {host}.", "not_found")
        is_allowed = (host, None) in self.allow_private or (host, port) in self.allow_private
        if not is_allowed and not all(map(is_public, addresses)):
            raise Refusal(f"{host} has a private address, and is not among the hosts allowed one.", "denied")
        return list(dict.fromkeys(addresses))

    async def _ask(self, url: httpx.URL, address: str, seconds: float | None) -> Download | httpx.URL:
        """The answer of the server at `address`, or the URL that it redirects to."""
        # The request names the address, so that a second lookup can't give another. The host's name still
        # picks the site and must match the certificate. A proxy would look the name up itself.
        certificates: ssl.SSLContext | bool = False  # they are slow to load, and plain HTTP needs none
        if url.scheme == "https":
            certificates = await asyncio.to_thread(httpx.create_ssl_context)
        timeout = httpx.Timeout(None, connect=seconds)
        async with (
            httpx.AsyncClient(verify=certificates, trust_env=False, timeout=timeout) as client,
            client.stream(
                "GET",
                url.copy_with(host=address),
                headers={**_HEADERS, "Host": url.netloc.decode()},
                extensions={"sni_hostname": _host(url)},
            ) as response,
        ):
            if response.has_redirect_location:
                return url.join(response.headers["location"])
            media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
            body = await self._body(response)
            return Download(str(url), response.status_code, media_type, response.charset_encoding, body)

    async def _body(self, response: httpx.Response) -> bytes:
        too_large = Refusal(f"The response is larger than the limit of {self.max_bytes:,} bytes.")
        if int(response.headers.get("content-length", 0)) > self.max_bytes:
            raise too_large
        received = bytearray()
        async for chunk in response.aiter_raw():
            received += chunk
            if len(received) > self.max_bytes:
                raise too_large
        encoding = response.headers.get("content-encoding", "").lower()
        if encoding in ("", "identity") or not received:
            return bytes(received)
        if encoding not in ("gzip", "x-gzip", "deflate"):
            raise Refusal(f"The server compressed its response with {encoding!r}, which was not asked for.")
        # httpx would unpack without a limit.
        unpacker = zlib.decompressobj(32 + zlib.MAX_WBITS)
        body = unpacker.decompress(received, self.max_bytes + 1)
        if len(body) > self.max_bytes:
            raise too_large
        if not unpacker.eof:
            raise Refusal("The response was cut short.")
        return body


def _host(url: httpx.URL) -> str:
    return url.raw_host.decode().lower().rstrip(".")
