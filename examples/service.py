"""A small catalogue service over sqlite3 and json that sends itself requests for a moment.

pmutrace record -t perf:thread:page-faults -t perf:thread:task-clock -- python examples/service.py
pmutrace report
pmutrace report --by '$app.web:route'     # after recording with -t '$app.web:route'
"""

import argparse
import contextvars
import http.client
import http.server
import json
import random
import sqlite3
import threading
import time
import urllib.parse

import pmutrace

PRODUCTS = 20_000
COLOURS = ["amber", "black", "cobalt", "green", "ivory", "red", "silver", "violet"]
KINDS = ["bench", "chair", "desk", "lamp", "mirror", "rug", "shelf", "stool"]

current_route = contextvars.ContextVar("route", default="")
pmutrace.provide_context("web:route", current_route)
served = pmutrace.tracepoint("web:request", route=str, status=int, size=int)
ordered = pmutrace.tracepoint("shop:order", product=int, quantity=int)


@pmutrace.span("db.load")
def open_database():
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.row_factory = sqlite3.Row
    database.executescript("""
        CREATE TABLE product (id INTEGER PRIMARY KEY, name TEXT, kind TEXT, cents INTEGER);
        CREATE TABLE sale (product INTEGER REFERENCES product, quantity INTEGER);
    """)
    dice = random.Random(1)
    kinds = (dice.choice(KINDS) for _ in range(PRODUCTS))
    rows = ((f"{dice.choice(COLOURS)} {kind}", kind, dice.randrange(500, 90_000)) for kind in kinds)
    database.executemany("INSERT INTO product (name, kind, cents) VALUES (?, ?, ?)", rows)
    return database


def query(database, statement, *values):
    with pmutrace.span("db.query"):
        return [dict(row) for row in database.execute(statement, values)]


def product(database, id):
    return query(database, "SELECT * FROM product WHERE id = ?", int(id))


def search(database, text):
    return query(database, "SELECT * FROM product WHERE name LIKE ? ORDER BY cents LIMIT 50", f"%{text}%")


def export(database):
    return query(database, "SELECT * FROM product")


def order(database, product, quantity):
    with pmutrace.span("db.write"), database:
        database.execute("INSERT INTO sale VALUES (?, ?)", (int(product), int(quantity)))
    ordered(int(product), int(quantity))
    return query(database, "SELECT sum(quantity) AS sold FROM sale WHERE product = ?", int(product))


ROUTES = {"GET /product": product, "GET /search": search, "GET /export": export, "POST /order": order}


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        route = f"{self.command} {url.path}"
        if route not in ROUTES:
            self.send_error(404)
            return
        token = current_route.set(route)
        with pmutrace.span(route):
            answer = ROUTES[route](self.server.database, **self.arguments(url))
            with pmutrace.span("json.encode"):
                body = json.dumps(answer).encode()
            self.reply(body)
        served(route, 200, len(body))
        current_route.reset(token)

    do_POST = do_GET

    def arguments(self, url):
        if self.command == "GET":
            return dict(urllib.parse.parse_qsl(url.query))
        with pmutrace.span("json.decode"):
            return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    @pmutrace.span("http.reply")
    def reply(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def next_request(dice, number):
    """Mostly look-ups, with some searches and orders, and now and then the whole catalogue."""
    if number % 200 == 0:
        return "GET", "/export", None
    if number % 10 == 0:
        return "GET", f"/search?text={dice.choice(COLOURS)}", None
    chosen = dice.randrange(PRODUCTS) + 1
    if number % 5 == 0:
        return "POST", "/order", json.dumps({"product": chosen, "quantity": dice.randrange(1, 4)}).encode()
    return "GET", f"/product?id={chosen}", None


def drive(port, seconds):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    dice, deadline, count = random.Random(2), time.monotonic() + seconds, 0
    # One round of every kind of request, however slow the machine.
    while count <= 10 or time.monotonic() < deadline:
        connection.request(*next_request(dice, count))
        response = connection.getresponse()
        response.read()
        assert response.status == 200
        count += 1
    connection.close()
    return count


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=1.5, help="how long to send requests for")
    seconds = parser.parse_args().seconds
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.database = open_database()
        # The one connection is served to its end, and then the thread is done.
        thread = threading.Thread(target=server.handle_request, name="server", daemon=True)
        thread.start()
        count = drive(server.server_port, seconds)
        thread.join()
    print(f"served {count} requests")


if __name__ == "__main__":
    main()
