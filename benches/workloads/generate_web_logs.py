#!/usr/bin/env python3
"""Writes a log shipper's events as JSON Lines. The same count always gives the same bytes."""

import json
import random
import sys
from typing import Any

USER_AGENTS = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{}.0.0.0 Safari/537.36",
    "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/{}.0",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_2 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E{} Safari/604.1",
    "Mozilla/5.0 (compatible; ExampleBot/2.{}; +https://crawler.example/about)",
]
SEARCH_QUERIES = ["résumé tips", "погода", "駅 時刻表", 'say "when"', "C:\\Temp\\new", "🚲 repair", "a/b testing"]
PATHS = ["/wiki/{}/revisions/{}", "/api/v2/threads/{}/posts/{}", "/static/{}/chunk-{}.js", "/healthz?{}={}"]
STACK_FRAMES = [
    "web.Router.dispatch",
    "db.Pool.borrow",
    "cache.Loader.load",
    "text.Renderer.render",
    "auth.Filter.check",
]


def build_log_event(rng: random.Random, number: int) -> dict[str, Any]:
    status = rng.choices([200, 304, 404, 500], [76, 10, 6, 8])[0]
    path = rng.choices(PATHS, [4, 4, 2, 1])[0].format(rng.randrange(10**5), rng.randrange(10**3))
    agent = rng.choice(USER_AGENTS).format(rng.randrange(100, 150))
    time_of_day = f"{number // 3600 % 24:02}:{number // 60 % 60:02}:{number % 60:02}"
    body = {"query": rng.choice(SEARCH_QUERIES), "token": rng.randbytes(18).hex(), "page": rng.randrange(9)}
    event: dict[str, Any] = {
        "@timestamp": f"2026-09-14T{time_of_day}Z",
        "host.name": f"edge-{rng.randrange(24)}.example.net",
        "log.file.path": "D:\\logs\\proxy\\access.log",
        "message": f"203.0.113.{rng.randrange(256)} - - [14/Sep/2026:{time_of_day} +0000] "
        f'"{rng.choice(["GET", "POST"])} {path} HTTP/2.0" {status} {rng.randrange(90_000)} '
        f'"https://www.example.org/?s={rng.getrandbits(40):x}" "{agent}"',
        "request.body": json.dumps(body, ensure_ascii=False),
        "request.cookie": "; ".join(f"c{i}={rng.randbytes(20).hex()}" for i in range(rng.randint(1, 6))),
    }
    if status == 500:
        frames = (f"\tat org.example.{rng.choice(STACK_FRAMES)}(Main.java:{rng.randrange(900)})" for _ in range(40))
        event["error.stack"] = "\n".join(['java.lang.IllegalStateException: no row for "thread"', *frames])
    return event


def main() -> None:
    rng = random.Random(1)
    for number in range(int(sys.argv[1])):
        print(json.dumps(build_log_event(rng, number), separators=(",", ":")).replace("/", "\\/"))


if __name__ == "__main__":
    main()
