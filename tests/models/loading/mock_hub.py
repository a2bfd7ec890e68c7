"""A hub on this machine that serves folders as models."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

COMMIT = "c" * 40


class MockHub(ThreadingHTTPServer):
    """Serves `root/NAME` as `owner/NAME`. `refusal` is a status and an error code, with which files are refused."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.requests, self.refusal = root, [], None
        self.url = f"http://127.0.0.1:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        self.server.requests.append(path)
        found = re.fullmatch(r"(/api/models)?/owner/([^/]+)/?([^/]*)/?([^/]*)/?(.*)", path)
        if not found:
            return self.reply(404)
        api, name, action, _, file = found.groups()
        folder, refusal = self.server.root / name, self.server.refusal
        if not folder.is_dir():
            return self.reply(401, code="RepoNotFound")
        # Anyone may list the files of a gated model.
        if refusal and not (api and refusal[1] == "GatedRepo"):
            return self.reply(refusal[0], code=refusal[1])
        files = sorted(folder.iterdir())
        if action == "tree":
            listed = [{"type": "file", "path": f.name, "size": f.stat().st_size, "oid": _hash(f)} for f in files]
            return self.reply(200, json.dumps(listed).encode())
        if api:
            info = {"id": f"owner/{name}", "sha": COMMIT, "siblings": [{"rfilename": f.name} for f in files]}
            return self.reply(200, json.dumps(info).encode())
        if not (folder / file).is_file():
            return self.reply(404, code="EntryNotFound")
        return self.reply(200, (folder / file).read_bytes(), etag=_hash(folder / file))

    do_HEAD = do_GET

    def reply(self, status, body=b"", code=None, etag=None):
        self.send_response(status)
        headers = {"Content-Length": len(body), "X-Repo-Commit": COMMIT, "X-Error-Code": code, "ETag": etag}
        if code == "BadToken":
            headers["X-Error-Message"] = "Invalid credentials in Authorization header"
        for key, value in headers.items():
            if value is not None:
                self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _hash(file):
    return hashlib.sha1(file.read_bytes()).hexdigest()
