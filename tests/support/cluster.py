"""A real Kubernetes API server on loopback. It has no nodes, so it judges objects and runs none."""

import json
import ssl
import subprocess
from contextlib import contextmanager

import httpx2

from support.deployed import process, program
from support.servers import free_port, wait_until

NAMESPACE = "restricted"  # it warns of pods that fall short of that standard
TOKEN = "test-admin"


def _loose_crd(kind):
    """Prometheus Operator's name for it, without its schema."""
    plural, group = f"{kind.lower()}s", "monitoring.coreos.com"
    spec = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"type": "object", "required": ["spec"], "properties": {"spec": spec}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": kind, "plural": plural}
    return {
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def _answers(api, path):
    try:
        return api.get(path).is_success
    except httpx2.TransportError:
        return False


@contextmanager
def api_server(folder):
    """Gives its kubeconfig's path."""
    etcd, apiserver, openssl = map(program, ("etcd", "kube-apiserver", "openssl"))
    key, certificate, tokens = folder / "key.pem", folder / "certificate.pem", folder / "tokens.csv"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [openssl, *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    tokens.write_text(f"{TOKEN},admin,1,system:masters\n")
    store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    url = f"https://127.0.0.1:{port}"
    store_flags = [f"--data-dir={folder / 'etcd'}", f"--listen-peer-urls={peers}"]
    store_flags += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    flags = [
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={tokens}",
        "--anonymous-auth=false",
        f"--service-account-issuer={url}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]
    trust = ssl.create_default_context(cafile=certificate)
    headers = {"authorization": f"Bearer {TOKEN}"}
    with (
        process([etcd, *store_flags], folder / "etcd.log"),
        process([apiserver, *flags], folder / "apiserver.log") as is_alive,
        httpx2.Client(base_url=url, verify=trust, headers=headers, trust_env=False, timeout=30) as api,
    ):
        wait_until(lambda: is_alive() and _answers(api, "/readyz"), seconds=120)
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        namespace = {"metadata": {"name": NAMESPACE, "labels": labels}}
        api.post("/api/v1/namespaces", json=namespace).raise_for_status()
        for crd in map(_loose_crd, ("ServiceMonitor", "PrometheusRule")):
            api.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=crd).raise_for_status()
        wait_until(lambda: _answers(api, "/apis/monitoring.coreos.com/v1/prometheusrules"))
        cluster = {"server": url, "certificate-authority": str(certificate)}
        context = {"cluster": "test", "user": "admin", "namespace": NAMESPACE}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": TOKEN}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        kubeconfig = folder / "kubeconfig"
        kubeconfig.touch(0o600)
        kubeconfig.write_text(json.dumps(config))
        yield kubeconfig
