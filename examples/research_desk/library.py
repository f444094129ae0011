"""A small web site for the desk to read, on this machine only: python library.py [PORT]."""

import sys
from html import escape
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ARTICLES = {
    "Bees": [
        "A honeybee colony has one queen, who may lay two thousand eggs in a day.",
        "A forager shows the others where flowers are by dancing on the comb.",
        "In winter the bees gather in a ball and shiver to keep warm.",
    ],
    "Tides": [
        "The sea rises and falls twice a day because the Moon pulls on the water.",
        "The Bay of Fundy has the largest range, at about sixteen metres.",
        "A barrage can make electricity from the water that flows in and out.",
    ],
    "Bread": [
        "Dough rises because yeast turns sugar into carbon dioxide.",
        "Kneading develops gluten, which makes the crumb chewy.",
        "Steam in a hot oven gives the loaf a crisp crust.",
    ],
    "Volcanoes": [
        "Most volcanoes stand where two tectonic plates meet.",
        "Ash from Tambora cooled the whole planet in 1816.",
        "Pumice holds so much gas that it floats.",
    ],
}
PARAGRAPHS = [text for texts in ARTICLES.values() for text in texts]
BACK_ISSUES = 100


def page(title: str, paragraphs: list[str], links: dict[str, str]) -> str:
    body = "".join(f"<p>{escape(text)}</p>" for text in paragraphs)
    body += "".join(f'<a href="{path}">{escape(name)}</a> ' for name, path in links.items())
    return f"<!doctype html><title>{title}</title>{body}"


class Library(BaseHTTPRequestHandler):
    """Articles are shown only to a browser that has been to the front page, and has its cookie."""

    def do_GET(self) -> None:
        _, section, name = (*self.path.split("/", 2), "")[:3]
        is_reader = "reader" in SimpleCookie(self.headers.get("Cookie", ""))
        if self.path == "/":
            links = {title: f"/articles/{title}" for title in ARTICLES}
            self.answer(200, page("Library", [], links), cookie="reader=1")
        elif section == "articles" and name in ARTICLES and is_reader:
            self.answer(200, page(name, ARTICLES[name], {"Library": "/"}))
        elif section == "issues" and name.isdecimal() and int(name) < BACK_ISSUES:
            self.answer(200, PARAGRAPHS[int(name) % len(PARAGRAPHS)], kind="text/plain")
        else:
            self.answer(404, page("Not found", [], {"Library": "/"}))

    def answer(self, status: int, text: str, kind: str = "text/html", cookie: str = "") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        if cookie:
            self.send_header("Set-Cookie", cookie)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_: object) -> None:
        pass


def server(port: int = 0) -> ThreadingHTTPServer:
    return ThreadingHTTPServer(("127.0.0.1", port), Library)


if __name__ == "__main__":
    server(int(sys.argv[1]) if sys.argv[1:] else 8020).serve_forever()
