"""A restriction cuts off a connection that is already open, however the egress broker relays it."""

import pytest
from test_network_clients import Http2Site, also_serving
from web_servers import Site

# `ask` makes a request on the one connection, and gives whether it was answered.
CLIENT = """
import h2.connection, h2.events, http.client, ssl
peer = socket.create_connection(("api.test", DATABASE))
if TLS:
    context = ssl.create_default_context()
    context.set_alpn_protocols([PROTOCOL])
    peer = context.wrap_socket(peer, server_hostname="api.test")
    assert (peer.selected_alpn_protocol() or "http/1.1") == PROTOCOL
client = h2.connection.H2Connection()
client.initiate_connection()

def ask(path):
    if PROTOCOL != "h2":
        peer.sendall(f"GET {path} HTTP/1.1\\r\\nHost: api.test:{DATABASE}\\r\\n\\r\\n".encode())
        response = http.client.HTTPResponse(peer)
        response.begin()
        return path.encode() in response.read()
    target = {":method": "GET", ":scheme": "https" if TLS else "http", ":authority": f"api.test:{DATABASE}"}
    client.send_headers(client.get_next_available_stream_id(), [*target.items(), (":path", path)], True)
    peer.sendall(client.data_to_send())
    while received := peer.recv(65536):
        if any(isinstance(event, h2.events.StreamEnded) for event in client.receive_data(received)):
            return True
    return False

out = [ask("/v1/first"), ask("/v1/second"), attempt(ask, "/v1/" + open(RECORD).read())]
"""


@pytest.mark.parametrize(("protocol", "tls"), [("http/1.1", True), ("h2", True), ("h2", False)])
def test_an_inspected_connection_is_cut_off_once_a_label_is_held(tmp_path, world, protocol, tls):
    (tmp_path / "crm").mkdir()
    record = tmp_path / "crm" / "record"
    record.write_text("customer")
    handler = Http2Site if protocol == "h2" else Site
    with also_serving(world, handler, tmp_path / "site.crt" if tls else None) as server:
        if tls:
            server.tls.set_alpn_protocols([protocol])
        policy = f"""
            files.read = ["{record.parent}"]
            labels = [{{ name = "crm", files = ["{record.parent}"] }}]
            restrict = [{{ id = "keep-in", after = ["crm"], network = true }}]
        """
        world.start(policy + world.rule("api.test", "paths = ['/v1/**']"))
        out, violations = world.run(f"PROTOCOL, TLS, RECORD = {protocol!r}, {tls}, '{record}'\n{CLIENT}")
    assert out[:2] == [True, True] and out[2] is not True
    assert (server.connections, len(server.seen)) == (1, 2) and "customer" not in str(server.seen)
    assert [(each["operation"], each["rule"]) for each in violations] == [("send", "keep-in")]
