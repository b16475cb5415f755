"""A command's only network access: a forward proxy that applies the network rules, and the route to its model."""

import binascii
import encodings.idna  # noqa: F401 - name resolution would import it later, perhaps from an upgraded Python
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, unquote, urlsplit

from singular_engine.shim import wire
from singular_engine.shim.job import MODEL_PORT, PROXY_PORT, ModelRoute, Network
from singular_engine.shim.wire import Head, Peer, ProxyRefusal

if TYPE_CHECKING:
    from ssl import SSLContext

_MAX_CONNECTIONS = 200  # later ones wait
_MAX_REASONS = 10
_CONNECT_SECONDS = 15
_WAIT_HEADERS = {"retry-after": 1, "retry-after-ms": 1000}  # with the units in a second
_LONGEST_WAIT, _UNREADABLE = 60, float("inf")
_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")


class Proxy:
    def __init__(self, network: Network, model: ModelRoute | None) -> None:
        self._network = network
        self._model = model
        self._slots = threading.Semaphore(_MAX_CONNECTIONS)
        self._peers: set[Peer] = set()
        self._closed = False
        self._retry_at = 0.0
        self._tls: SSLContext | None = None
        self.refused: list[str] = []
        # Without a sandbox the route is on the host's loopback, where other users must not be able to guess it.
        self.model_path = f"/{os.urandom(12).hex()}"

    @property
    def ports(self) -> list[int]:
        """Where it listens on a sandbox's loopback."""
        forwarded = forwarded_ports(self._network.hosts, self._network.private)
        own = {PROXY_PORT: bool(self._network.hosts), MODEL_PORT: bool(self._model)}
        return [port for port, wanted in (dict.fromkeys(forwarded, True) | own).items() if wanted]

    @property
    def retry_after(self) -> float | None:
        """What is left of a long wait that the model's API asked for in its latest reply."""
        return round(left, 3) if (left := self._retry_at - time.monotonic()) > 0 else None

    def accept(self, listener: socket.socket, port: int) -> bool:
        """Takes one connection that waits at the listener for one of `ports`, unless too many are open."""
        if not self._slots.acquire(blocking=False):
            return False
        try:
            connection = listener.accept()[0]
        except OSError:
            self._slots.release()
            return False
        threading.Thread(target=self._handle, args=(connection, port), daemon=True).start()
        return True

    def close(self) -> None:
        self._closed = True
        for peer in self._peers.copy():
            peer.shut()

    def _handle(self, connection: socket.socket, port: int) -> None:
        with suppress(OSError), ExitStack() as stack:
            stack.callback(self._slots.release)
            connection.setblocking(True)
            client = self._track(connection, stack)
            if port in (PROXY_PORT, MODEL_PORT):
                stack.callback(client.linger)
                self._answer(client, self._serve_model if port == MODEL_PORT else self._serve_forward, stack)
            else:
                wire.splice(client, self._connect(["127.0.0.1"], port, stack))

    def _answer(self, client: Peer, serve: Callable[[Peer, Head, ExitStack], None], stack: ExitStack) -> None:
        try:
            request = client.read_head()
            if not re.fullmatch(r"[A-Z]+ [!-~]+ HTTP/1\.[01]", request.line):
                raise ProxyRefusal(400, "That is not HTTP.")
            wire.body_length(request)
            serve(client, request, stack)
        except ProxyRefusal as error:
            if error.status == 403 and str(error) not in self.refused and len(self.refused) < _MAX_REASONS:
                self.refused.append(str(error))
            wire.refuse(client, error.status, str(error))
        except OSError as error:
            wire.refuse(client, 502, f"The host could not be reached: {error.strerror or error}.")
        except ValueError:
            wire.refuse(client, 400, "That is not a valid address.")

    def _track(self, connection: socket.socket, stack: ExitStack) -> Peer:
        stack.callback(connection.close)
        peer = Peer(connection)
        self._peers.add(peer)
        stack.callback(self._peers.discard, peer)
        stack.callback(peer.close)
        if self._closed:
            raise ConnectionAbortedError
        return peer

    def _serve_forward(self, client: Peer, request: Head, stack: ExitStack) -> None:
        method, target, _ = request.line.split(" ")
        url = urlsplit(f"https://{target}" if method == "CONNECT" else target)
        if method != "CONNECT" and url.scheme != "http":
            raise ProxyRefusal(400, "Use CONNECT, or a whole http:// URL.")
        host, port = _endpoint(url)
        if not listed(host, port, self._network.hosts):
            raise ProxyRefusal(403, f"{host} is not listed under `network` in singular.config.json.")
        via = self._upstream_proxy(url)
        checked = self._resolve(host, port, via)
        if method == "CONNECT":
            wire.tunnel(client, self._tunnel(url, via, stack) if via else self._connect(checked, port, stack))
        else:
            server = self._connect(checked, port, stack, via)
            wire.exchange(client, server, _for_next_hop(request, url, via))

    def _serve_model(self, client: Peer, request: Head, stack: ExitStack) -> None:
        assert self._model
        method, target, _ = request.line.split(" ")
        url = beneath_upstream(self._model.upstream, self.model_path, target)
        if url is None or method in ("CONNECT", "TRACE"):  # TRACE would echo the key
            raise ProxyRefusal(403, "That request is not for the model's API.")
        host, port = _endpoint(url)
        via = None if is_loopback(host) else self._upstream_proxy(url)
        if url.scheme == "https":
            plain = self._tunnel(url, via, stack) if via else self._connect([host], port, stack)
            server, via = self._secure(plain, host, stack), None
        else:
            server = self._connect([host], port, stack, via)
        keyless = _for_next_hop(request, url, via).without(self._model.header.lower(), *_KEY_HEADERS)
        with_key = keyless.plus((self._model.header, self._model.value.strip()))
        wire.exchange(client, server, with_key, self._without_long_waits)

    def _without_long_waits(self, reply: Head) -> Head:
        """Drops a long Retry-After, on which a CLI would sleep in its slot. Without it the CLI exits, and we wait."""
        waits = [_seconds(value) / unit for name, unit in _WAIT_HEADERS.items() for value in reply.values(name)]
        self._retry_at = time.monotonic() + max(
            (each for each in waits if _LONGEST_WAIT < each < _UNREADABLE), default=0
        )
        return reply if all(each <= _LONGEST_WAIT for each in waits) else reply.without(*_WAIT_HEADERS)

    def _resolve(self, host: str, port: int, via: SplitResult | None) -> list[str]:
        private = self._network.private
        try:
            found = [str(each[4][0]) for each in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
        except socket.gaierror:
            if via and (looks_public(host) or listed(host, port, private)):
                return []
            raise
        allowed = reachable(host, port, found, private)
        if not allowed or (via and allowed != found):  # an upstream proxy might pick any of them
            raise ProxyRefusal(403, f"{host}:{port} is a private address; SINGULAR_SANDBOX_HOSTS can allow it.")
        return allowed

    def _upstream_proxy(self, url: SplitResult) -> SplitResult | None:
        proxy = self._network.proxies.get(url.scheme)
        if not proxy or bypasses_proxy(*_endpoint(url), self._network.proxies.get("no", "")):
            return None
        via = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if via.scheme != "http":
            raise ProxyRefusal(502, f"The server's {url.scheme}_proxy must be an http:// URL.")
        return via

    def _connect(self, hosts: list[str], port: int, stack: ExitStack, via: SplitResult | None = None) -> Peer:
        if via:  # the upstream proxy connects to the host
            proxy, port = _endpoint(via)
            hosts = [proxy]
        failure = OSError("it has no address")
        for host in hosts:
            try:
                connection = socket.create_connection((host, port), _CONNECT_SECONDS)
            except OSError as error:
                failure = error
            else:
                connection.settimeout(None)
                return self._track(connection, stack)
        raise failure

    def _tunnel(self, url: SplitResult, via: SplitResult, stack: ExitStack) -> Peer:
        host, port = _endpoint(url)
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        server = self._connect([host], port, stack, via)
        request = Head(f"CONNECT {target} HTTP/1.1", (("Host", target), *_proxy_authorization(via)))
        server.socket.sendall(request.encode())
        if not re.match(r"\S+ 2\d\d", answer := server.read_head().line):
            raise ProxyRefusal(502, f"The upstream proxy answered {answer[:100]}.")
        return server

    def _secure(self, plain: Peer, host: str, stack: ExitStack) -> Peer:
        import ssl  # loaded at the shim's start, for a job that needs it

        self._tls = self._tls or ssl.create_default_context(
            cafile=self._network.ca_file, capath=self._network.ca_folder
        )
        return self._track(self._tls.wrap_socket(plain.socket, server_hostname=host), stack)


def beneath_upstream(upstream: str, prefix: str, target: str) -> SplitResult | None:
    """Where a request to the model route goes; None if any server might read it as leaving the upstream URL."""
    path, _, query = target.partition("?")
    rest = path.removeprefix(prefix)
    decoded = unquote(rest)
    if rest == path or rest[:1] not in ("", "/") or re.search(r"(^|/)\.\.|[\\%#\0- ]", decoded):
        return None
    base = urlsplit(upstream)
    return base._replace(path=base.path.rstrip("/") + rest, query="&".join(filter(None, (base.query, query))))


def _seconds(value: str) -> float:
    return float(value) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value) else _UNREADABLE


def _endpoint(url: SplitResult) -> tuple[str, int]:
    if not re.fullmatch(r"[\w.:-]{1,253}", url.hostname or "", re.ASCII):
        raise ValueError(url.hostname)
    return (url.hostname or "").rstrip("."), url.port or (443 if url.scheme == "https" else 80)


def _for_next_hop(request: Head, url: SplitResult, via: SplitResult | None) -> Head:
    """The request to send to the server or upstream proxy. It names only the host that was checked."""
    method, _, version = request.line.split(" ")
    authority = url.netloc.rpartition("@")[2]
    target = (f"http://{authority}" if via else "") + (url.path or "/") + (f"?{url.query}" if url.query else "")
    headers = request.without("host").closing().headers
    return Head(f"{method} {target} {version}", (("Host", authority), *headers, *_proxy_authorization(via)))


def _proxy_authorization(via: SplitResult | None) -> tuple[tuple[str, str], ...]:
    if via is None or via.username is None:
        return ()
    pair = unquote(f"{via.username}:{via.password or ''}").encode()
    return (("Proxy-Authorization", f"Basic {binascii.b2a_base64(pair, newline=False).decode()}"),)


# Listed here, because what `ipaddress` calls global differs between releases of Python.
_SPECIAL_RANGES = (
    *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
    *("192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15"),
    *("198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3"),
    "168.63.129.16/32",  # Azure's host services, at an address that looks public
    *("2001::/23", "2001:db8::/32", "2002::/16", "3fff::/20"),
)
_SPECIAL = tuple(map(ip_network, _SPECIAL_RANGES))
_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_FIRST_UNPRIVILEGED = 1024
_LOCAL_SUFFIXES = (".localhost", ".local", ".internal", ".lan", ".home.arpa")


def is_public(address: str) -> bool:
    parsed = _parse_address(address)
    routed = parsed.version == 4 or parsed in _GLOBAL_UNICAST
    return routed and not any(parsed in network for network in _SPECIAL)


def is_loopback(host: str) -> bool:
    return host == "localhost" or listed(host, 0, ("127.0.0.0/8", "::1"))


def reachable(host: str, port: int, addresses: Iterable[str], private: tuple[str, ...]) -> list[str]:
    """The addresses of a host that a command may connect to. `private` is the operator's list of exceptions."""
    by_name = listed(host, port, private)
    return [each for each in addresses if by_name or is_public(each) or listed(each, port, private)]


def looks_public(name: str) -> bool:
    """Whether a name seems to be public. Used when only an upstream proxy can resolve it."""
    return "." in name and name.rpartition(".")[2][:1].isalpha() and not name.endswith(_LOCAL_SUFFIXES)


def listed(host: str, port: int, entries: Iterable[str]) -> bool:
    """Whether an entry matches. An entry is `*`, a name, `*.name`, an address or a range, with an optional `:port`."""
    return any(_matches(host.lower().rstrip("."), port, entry.strip().lower()) for entry in entries)


def is_entry(text: str) -> bool:
    """Whether `listed` could ever match it."""
    name, port = _name_and_port(text)
    if port is not None and not (port.isascii() and port.isdigit() and 0 < int(port[:6]) < 65536):
        return False
    try:
        return bool(re.fullmatch(r"\*|(\*\.)?[\w-]+(\.[\w-]+)*", name, re.ASCII) or ip_network(name, strict=False))
    except ValueError:
        return False


def forwarded_ports(hosts: Iterable[str], private: Iterable[str]) -> list[int]:
    """The host's loopback ports that are forwarded into a sandbox, because programs use no proxy for localhost."""
    entries = (_name_and_port(entry.lower()) for entry in private)
    local = ((name, int(port)) for name, port in entries if port and name in ("localhost", "127.0.0.1"))
    return sorted({port for name, port in local if port >= _FIRST_UNPRIVILEGED and listed(name, port, hosts)})


def bypasses_proxy(host: str, port: int, no_proxy: str) -> bool:
    """Whether NO_PROXY matches the host. A name there also matches its subdomains."""
    names = [entry.removeprefix("*.").lstrip(".") for entry in no_proxy.replace(",", " ").split()]
    return listed(host, port, (*names, *(f"*.{name}" for name in names)))


def _name_and_port(entry: str) -> tuple[str, str | None]:
    name, colon, port = entry.rpartition(":")
    if not colon or (":" in name and not name.endswith("]")):
        return entry.strip("[]").rstrip("."), None
    return name.strip("[]").rstrip("."), port


def _matches(host: str, port: int, entry: str) -> bool:
    name, wanted = _name_and_port(entry)
    if wanted not in (None, str(port)):
        return False
    try:
        address = _parse_address(host)
    except ValueError:
        return name in ("*", host) or (name.startswith("*.") and host.endswith(name[1:]))
    try:
        return name == "*" or address in ip_network(name, strict=False)
    except ValueError:
        return False


def _parse_address(address: str) -> IPv4Address | IPv6Address:
    """Parses an address. An IPv6 address that only wraps an IPv4 address becomes that IPv4 address."""
    parsed = ip_address(address)
    if isinstance(parsed, IPv6Address) and (parsed.ipv4_mapped or parsed in _NAT64):
        return IPv4Address(int(parsed) & 0xFFFFFFFF)
    return parsed
