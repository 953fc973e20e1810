"""Egress rules, live updates, headers and secrets. The tenant's default profile allows usual.DOMAIN alone."""

import os
import sys

import httpx
from common import equal, raises
from e2b import Sandbox, Secret, SecretNotFoundException

DOMAIN, WEB, BYSTANDER = sys.argv[1:]
API, ALL = f"api.{DOMAIN}", "0.0.0.0/0"


def reached(*targets):
    """Those that answer. An address is tried on the port of the server that speaks first."""
    script = "".join(
        f"(head -c 1 </dev/tcp/{t}/5432 | grep -q '') 2>/dev/null && echo {t};" if t[0].isdigit() else f"curl -sf -o /dev/null http://{t}.{DOMAIN}/ && echo {t};"
        for t in targets
    )
    return sandbox.commands.run(script + "true").stdout.split()


def send_headers(host):
    sandbox.commands.run(f"curl -sSf https://{host}/headers")


def transform(headers):
    return {API: [{"transform": {"headers": headers}}]}


def own_secrets():
    url = f"{os.environ['PADDOCK_URL']}/v1/secrets?sandbox_id={sandbox.sandbox_id}"
    return httpx.get(url, headers={"Authorization": "Bearer " + os.environ["E2B_API_KEY"]}).json()["items"]


secret = Secret.create("Token", "first value", metadata={"for": "the API"})
equal((secret.name, secret.version), ("token", 1))
with raises(Exception, "exists already"):
    Secret.create("token", "lost")
with raises(SecretNotFoundException):
    Secret.update("other", "lost")

rules = transform({"Authorization": f"Bearer {Secret.fill(secret)}", "X-Literal": "literal one"})
sandbox = Sandbox.create(timeout=1800, network={"allow_out": [f"*.{DOMAIN}"], "deny_out": [ALL], "rules": rules})
equal(reached("api", "banned", WEB), ["api"])
send_headers(API)
updated = Secret.update(secret.secret_id, "second value")
equal((updated.version, updated.metadata), (2, {"for": "the API"}))
send_headers(API)
network = sandbox.get_info().network
equal(network["deny_out"], [ALL])
assert API in network["rules"] and "literal one" not in str(network), network
equal(([s.name for s in Secret.list().next_items()], len(own_secrets())), (["token"], 1))

sandbox.update_network({"allow_out": [API], "rules": transform({"X-Literal": "literal two"})})
send_headers(API)
equal(reached("usual", "other"), ["usual"])

sandbox.update_network({"rules": transform({"X-Literal": "goes nowhere"})})
equal(reached("api"), [])

sandbox.update_network({"allow_out": [BYSTANDER], "deny_out": [ALL]})
equal(reached("usual", WEB, BYSTANDER), [BYSTANDER])
equal(own_secrets(), [])

sandbox.update_network({"allow_out": [BYSTANDER], "deny_out": [WEB + "/29"]})
equal(reached("usual", BYSTANDER), [BYSTANDER])

sandbox.update_network({"allow_internet_access": False})
equal(reached("usual"), [])

sandbox.update_network({})
send_headers(f"usual.{DOMAIN}")
equal((reached("api"), "deny_out" in sandbox.get_info().network), ([], False))

sandbox.kill()
equal((Secret.destroy("token"), Secret.exists("token")), (True, False))
