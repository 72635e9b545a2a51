"""Receives Dropgate's order events, checks their signatures and keeps each order's status in SQLite.

pip install standardwebhooks
WEBHOOK_SECRET=whsec_... python3 webhook_receiver.py --port 9000 --database shop.db
"""

import argparse
import contextlib
import json
import os
import sqlite3
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from standardwebhooks import Webhook, WebhookVerificationError

MAX_BODY_BYTES = 64 * 1024
SCHEMA = """
CREATE TABLE IF NOT EXISTS events (id TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, user TEXT, product TEXT, quantity INTEGER, status TEXT);
"""


def record(database: str, event: dict[str, Any]) -> bool:
    """Applies an event and its id in one transaction. False if it was applied before: events can repeat."""
    with contextlib.closing(sqlite3.connect(database, timeout=30)) as db, db:
        if db.execute("INSERT OR IGNORE INTO events VALUES (?)", [event["id"]]).rowcount == 0:
            return False
        # Test orders come from practice stock and must never be charged or shipped.
        if event["type"].startswith("order.") and not event["data"]["test"]:
            db.execute("REPLACE INTO orders VALUES (:order, :user, :product, :quantity, :status)", event["data"])
        return True


def handler(webhook: Webhook, database: str) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        timeout = 60

        def do_POST(self) -> None:
            try:
                length = int(self.headers.get("Content-Length", ""))
                if not 0 <= length <= MAX_BODY_BYTES:
                    raise ValueError("body too large")
                # The signature covers the bytes as sent, so verify before parsing.
                event = webhook.verify(self.rfile.read(length), dict(self.headers.items()))
            except (ValueError, WebhookVerificationError):
                self.send_error(400)
                return
            if record(database, event):
                print(json.dumps(event) + "\n", end="", flush=True)
            # Answer only once the event is safe. Anything but 2xx makes Dropgate send it again.
            self.send_response(204)
            self.end_headers()

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            pass

    return Handler


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def main() -> None:
    parser = argparse.ArgumentParser(description="Receives Dropgate's order events.")
    parser.add_argument("--port", type=int, default=9000)
    parser.add_argument("--database", default="shop.db")
    args = parser.parse_args()
    webhook = Webhook(os.environ["WEBHOOK_SECRET"])
    with contextlib.closing(sqlite3.connect(args.database)) as db:
        db.executescript(SCHEMA)
    Server(("127.0.0.1", args.port), handler(webhook, args.database)).serve_forever()


if __name__ == "__main__":
    main()
