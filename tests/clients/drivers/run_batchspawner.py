"""JupyterHub starts a notebook server as a job, reaches it, stops it, and notices one that dies."""

import getpass
import secrets
import subprocess
from contextlib import suppress

import requests
from common import HERE, LOOPBACK, VARIANT, eventually

USER = getpass.getuser()
TOKEN = secrets.token_hex()
(HERE / "jupyterhub_config.py").write_text(f"""
import batchspawner

c.JupyterHub.ip = "{LOOPBACK}"
c.JupyterHub.spawner_class = batchspawner.{VARIANT}
# These have no defaults.
c.BatchSpawnerBase.req_nprocs = "1"
c.BatchSpawnerBase.req_memory = "1gb"
c.BatchSpawnerBase.req_runtime = "10:00"
# The test's account, and how it logs in.
c.Spawner.args = ["--allow-root"]
c.Authenticator.allowed_users = {{"{USER}"}}
c.JupyterHub.api_tokens = {{"{TOKEN}": "{USER}"}}
""")
session = requests.Session()
session.headers["Authorization"] = f"token {TOKEN}"


def ask(method, path):
    response = session.request(method, f"http://{LOOPBACK}:8000/{path}")
    response.raise_for_status()
    return response


def account():
    with suppress(requests.RequestException):
        return ask("GET", f"hub/api/users/{USER}").json()


def start_server():
    ask("POST", f"hub/api/users/{USER}/server")
    eventually(lambda: not account()["pending"])
    assert "started" in ask("GET", f"user/{USER}/api/status").json()


def has_no_server():
    return not account()["servers"]


with subprocess.Popen(["jupyterhub"]) as hub:
    try:
        eventually(account)
        start_server()
        ask("DELETE", f"hub/api/users/{USER}/server")
        eventually(has_no_server)

        start_server()
        subprocess.run(["qsig", "-s", "KILL", "2"], check=True)
        eventually(has_no_server)
    finally:
        hub.terminate()
