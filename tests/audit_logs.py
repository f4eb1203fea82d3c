"""Audit logs written from the documented schema alone, for the tests and benchmarks of what reads them."""

import datetime
import hashlib
import itertools
import json

START = datetime.datetime(2027, 1, 2, 12, 0)
POLICY = hashlib.sha256(b"policy").hexdigest()
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def event_id(seq):
    return f"01EVENT{seq:019}"


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def write_log(path, records, start=START):
    """Appends the records to the chain at `path`, a second apart."""
    last = path.read_bytes().splitlines()[-1] if path.exists() else None
    prev = hashlib.sha256(last).hexdigest() if last else "0" * 64
    path.parent.mkdir(parents=True, exist_ok=True)
    encode = json.JSONEncoder(separators=(",", ":")).encode
    with path.open("ab") as log:
        for seq, fields in enumerate(records, json.loads(last)["seq"] + 1 if last else 1):
            time = (start + datetime.timedelta(seconds=seq)).isoformat(timespec="microseconds") + "Z"
            line = encode(
                {"v": 1, "seq": seq, "time": time, **fields, "id": event_id(seq), "prev": prev}
            ).encode()
            prev = hashlib.sha256(line).hexdigest()
            log.write(line + b"\n")
    return path


def of_action(number, type, **fields):
    return {
        "type": type,
        "action_id": f"01ACTION{number:018}",
        "tool_call_id": f"toolu_{number}",
        "uid": 1000,
        "policy_sha256": POLICY,
        "claimed": {"agent": f"agent-{number % 3}"},
        **fields,
    }


def violation(number, target, kind="file", operation="read", **fields):
    fields = {"rule": "default-deny", "enforcer": "vmm", "count": 1, **fields}
    return of_action(number, "violation", kind=kind, operation=operation, target=target, **fields)


def traffic(count, first=0):
    """`count` records: actions of four, each with a tool call and a violation."""

    def action(number):
        yield of_action(number, "action_start", language="python", enforcers=["kvm", "seccomp"])
        yield of_action(number, "tool_call", call_seq=1, tool="web.fetch", status="ok", duration_ms=12.5)
        yield violation(number, f"/srv/app/{number}/.env", line=3, after_call={"seq": 1, "tool": "web.fetch"})
        yield of_action(number, "action_end", status="error", exit_code=1, duration_ms=14.25, violations=1)

    return itertools.islice(itertools.chain.from_iterable(map(action, itertools.count(first))), count)


def every_kind(name="name"):
    """One record of each type and kind, with `name` wherever an action or a caller chooses the text."""
    claims = {
        "tool_call_id": name,
        "claimed": {"agent": name, "conversation_id": name, "traceparent": TRACEPARENT},
    }
    request = {"operation": "request", "path": name, "http_status": 200, "bytes_sent": 5, "bytes_received": 9}
    file_operations = "read list stat getxattr write create truncate remove link rename setattr setxattr"
    actions = [
        of_action(1, "action_start", language="program", argv=[name], enforcers=["kvm"], timeout_s=300),
        *(violation(1, name, operation=operation, line=1) for operation in file_operations.split()),
        violation(1, name, "exec", "exec", rule=name),
        violation(1, name, "network", "connect", reason=name),
        violation(1, "192.0.2.7:443", "network", "connect", count=7, repeat=True),
        violation(1, "[2001:db8::1]:53", "network", "send"),
        violation(1, "0.0.0.0:8080", "network", "listen", trial=True),
        violation(1, name, "tool", "call", after_call={"seq": 1, "tool": name}),
        violation(1, name, "screen", "import"),
        of_action(1, "access", kind="file", operation="read", target=name, count=2),
        of_action(1, "access", kind="file", operation="create", target="/a", files=[name, "b"], count=2),
        of_action(1, "access", kind="exec", operation="exec", target=name, rule_reason=name, rule_owner=name),
        of_action(1, "tool_call", call_seq=1, tool=name, status="ok", duration_ms=0.5),
        of_action(1, "tool_call", call_seq=2, tool=name, status="denied"),
        of_action(1, "egress", operation="connect", target="api.example.test:443", address="192.0.2.9"),
        of_action(1, "egress", target="api.example.test:443", method="GET", **request),
        of_action(1, "egress", target="api.example.test:443", method=name, **request),
        of_action(1, "template_build", interpreter=name, preload=[name]),
        of_action(1, "action_end", status="error", exit_code=1, duration_ms=1.5, violations=19, error=name),
    ]
    return [
        {"type": "policy_load", "policy_sha256": POLICY, "files": [name]},
        *({**record, **claims} for record in actions),
        {"type": "controller_start", "controller_id": name, "version": "1", "pid": 7, "profiles": [name]},
        {"type": "heartbeat", "controller_id": name, "heartbeat_s": 0.5, "stale": [name]},
        {"type": "controller_stop", "controller_id": name, "status": "ok"},
        {"type": "gap", "reason": "torn last line", "count": 1},
        {"type": "retention", "removed_through": 0},
    ]
