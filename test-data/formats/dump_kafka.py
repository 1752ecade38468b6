"""usage: dump_kafka.py HOST:PORT CLUSTER < TOPIC_DESCRIPTIONS

Prints the committed records of the topics, and the committed offsets of CLUSTER's groups, as JSON.
TOPIC_DESCRIPTIONS is a JSON object for each topic, one on a line. HOST:PORT must be the only broker.
Each character of a key, value or header is one byte (Latin-1).
"""

import io
import json
import socket
import struct
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

OFFSET_FETCH_KEY, OFFSET_FETCH_VERSION = 9, 2


def read_records(address: str, topic: str) -> Iterator[dict[str, Any]]:
    output = subprocess.check_output(["kcat", "-b", address, "-C", "-t", topic, "-e", "-q", "-J"])
    for line in output.splitlines():
        record = json.loads(line.decode("latin-1"))
        headers = record.get("headers", [])
        yield {
            "partition": record["partition"],
            "offset": record["offset"],
            "key": record["key"],
            "value": record["payload"],
            "headers": list(zip(headers[::2], headers[1::2])),
        }


def fetch_offsets(address: str, group: str) -> Iterator[dict[str, Any]]:
    """Sends an OffsetFetch request itself, since no command-line tool prints the offset metadata."""
    host, port = address.rsplit(":", 1)
    header = struct.pack(">hhih", OFFSET_FETCH_KEY, OFFSET_FETCH_VERSION, 1, 0)
    all_topics = struct.pack(">i", -1)
    request = header + struct.pack(">h", len(group)) + group.encode() + all_topics
    with socket.create_connection((host, int(port)), timeout=30) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        stream = connection.makefile("rb")
        response = io.BytesIO(stream.read(int.from_bytes(stream.read(4))))

    def read_integer(size: int) -> int:
        return int.from_bytes(response.read(size), signed=True)

    def read_string() -> str:
        return response.read(max(read_integer(2), 0)).decode()

    read_integer(4)  # The correlation id.
    for _ in range(read_integer(4)):
        topic = read_string()
        for _ in range(read_integer(4)):
            partition, offset, metadata = read_integer(4), read_integer(8), read_string()
            assert read_integer(2) == 0, f"OffsetFetch failed for {topic} in {group}"
            yield {"group": group, "topic": topic, "partition": partition, "offset": offset, "metadata": metadata}
    assert read_integer(2) == 0, f"OffsetFetch failed for {group}"


address, cluster = sys.argv[1:]
topics = [json.loads(line) for line in sys.stdin]
for topic in topics:
    topic["records"] = list(read_records(address, topic["name"]))
groups = sorted({json.loads(record["key"])[0] for record in read_records(address, f"{cluster}.positions")})
offsets = [offset for group in groups for offset in fetch_offsets(address, group)]
fixture = json.dumps({"cluster": cluster, "topics": topics, "offsets": offsets})
print(fixture.replace('{"partition"', '\n{"partition"').replace('{"group"', '\n{"group"'))  # One on a line.
