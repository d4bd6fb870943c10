"""Serves the working directory on loopback, with git's HTTP protocol for `*.git`.

Prints its port, and adds a line to ~/connections per connection.
With a key and certificate as its argument, it speaks TLS.
"""

import http.server
import os
import ssl
import subprocess
import sys


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if ".git/" not in self.path:
            return super().do_GET()
        path, _, query = self.path.partition("?")
        env = {
            **os.environ,
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "test",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.run(
            ["git", "http-backend"], input=body, env=env, stdout=subprocess.PIPE, check=True
        )
        length = len(answer.stdout.partition(b"\r\n\r\n")[2])
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n%b" % (length, answer.stdout))

    do_POST = do_GET


class Server(http.server.ThreadingHTTPServer):
    def get_request(self):
        with open(os.path.expanduser("~/connections"), "a") as log:
            print("connection", file=log)
        return super().get_request()


server = Server(("127.0.0.1", 0), Handler)
if sys.argv[1:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[1])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_address[1], "ready")
server.serve_forever()
