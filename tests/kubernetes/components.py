"""The settings and command lines of a one-node cluster. One token serves every component: for tests only."""

from __future__ import annotations

import json
import secrets
import subprocess
from pathlib import Path

import yaml

from harness import need, write_files
from node import ADDRESS, POD_RANGE, SERVICE_RANGE, TOOLS

REGISTRY = f"{ADDRESS}:5000"
PAUSE = "pause:1"
NODE_NAME = "node"

ADMIN = "--kubeconfig=admin.conf"
ALONE = (ADMIN, "--leader-elect=false", "--secure-port=0")
FIRST = {
    "containerd": ["--config=containerd.toml"],
    "etcd": [
        "--data-dir=/run/etcd",
        "--listen-client-urls=http://127.0.0.1:2379",
        "--advertise-client-urls=http://127.0.0.1:2379",
        "--listen-peer-urls=http://127.0.0.1:2380",
    ],
    "kube-apiserver": [
        "--etcd-servers=http://127.0.0.1:2379",
        f"--advertise-address={ADDRESS}",
        f"--service-cluster-ip-range={SERVICE_RANGE}",
        "--tls-cert-file=api.crt",
        "--tls-private-key-file=api.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        # Managed clusters have it. It asks more of whoever sets an owner on an object.
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        "--service-account-key-file=api.crt",
        "--service-account-signing-key-file=api.key",
        f"--service-account-issuer=https://{ADDRESS}:6443",
        "--kubelet-preferred-address-types=InternalIP",
        "--kubelet-client-certificate=api.crt",
        "--kubelet-client-key=api.key",
    ],
}
"""These start first, and the rest once the API server is ready."""
THEN = {
    "kube-controller-manager": [
        *ALONE,
        "--root-ca-file=api.crt",
        "--flex-volume-plugin-dir=/run/volume-plugins",
        "--kube-api-qps=200",
        "--pvclaimbinder-sync-period=1s",
        # A busy machine is no lost node.
        "--controllers=*,-node-lifecycle-controller",
    ],
    "kube-scheduler": ALONE,
    "kubelet": [ADMIN, "--config=kubelet.yaml", f"--node-ip={ADDRESS}", f"--hostname-override={NODE_NAME}"],
    "kube-proxy": [
        ADMIN,
        "--proxy-mode=nftables",
        f"--cluster-cidr={POD_RANGE}",
        f"--hostname-override={NODE_NAME}",
        "--iptables-min-sync-period=0s",
        # It would resize the whole machine's table.
        "--conntrack-max-per-core=0",
        "--oom-score-adj=0",
    ],
    "coredns": ["-conf=Corefile"],
}


def make_certificate(stem: Path, *addresses: str) -> tuple[Path, Path]:
    """A self-signed one and its key. With no address it is an authority's."""
    certificate, key = stem.with_suffix(".crt"), stem.with_suffix(".key")
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command = [need("openssl"), "req", "-x509", *new_key, "-days", "2", "-subj", f"/CN={stem.name}"]
    if addresses:
        command += ["-addext", f"subjectAltName={','.join(f'IP:{address}' for address in addresses)}"]
        # rustls takes no authority's certificate for a server's.
        command += ["-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


def write_settings(folder: Path) -> None:
    certificate, _ = make_certificate(folder / "api", ADDRESS, "10.96.0.1")
    token = secrets.token_hex()
    server = {"server": f"https://{ADDRESS}:6443", "certificate-authority": str(certificate)}
    admin = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "tests",
        "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": "admin"}}],
        "clusters": [{"name": "tests", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
    }
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": False,
        "failSwapOn": False,
        "protectKernelDefaults": True,
        "oomScoreAdj": 0,
        "address": ADDRESS,
        "resolvConf": "",
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
        "volumePluginDir": "/run/volume-plugins",
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
        "registryPullQPS": 0,
        "syncFrequency": "3s",
        "authentication": {"x509": {"clientCAFile": str(certificate)}},
    }
    # Routed, with the smaller MTU of an overlay network.
    routes = [{"dst": f"{ADDRESS}/32"}, {"dst": SERVICE_RANGE}]
    pods = {"type": "ptp", "mtu": 1450, "ipam": {"type": "host-local", "subnet": POD_RANGE, "routes": routes}}
    cri = 'plugins."io.containerd.grpc.v1.cri"'
    files = {
        "tokens.csv": f"{token},admin,1,system:masters\n",
        "admin.conf": yaml.safe_dump(admin),
        "kubelet.yaml": yaml.safe_dump(kubelet),
        "cni/pods.conflist": json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [pods]}),
        "containerd.toml": f"""
            version = 2
            root = "/var/lib/containerd"
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [{cri}]
            sandbox_image = "{REGISTRY}/{PAUSE}"
            restrict_oom_score_adj = true
            disable_apparmor = true
            cni = {{ bin_dir = "{TOOLS}/lib/cni", conf_dir = "{folder}/cni" }}
            [{cri}.registry.mirrors."{REGISTRY}"]
            endpoint = ["http://{REGISTRY}"]
            [{cri}.containerd.runtimes.runc]
            runtime_type = "io.containerd.runc.v2"
        """,
        "Corefile": f"""
            cluster.local {{
                bind {ADDRESS}
                kubernetes {{
                    kubeconfig {folder}/admin.conf tests
                }}
            }}
        """,
    }
    write_files(folder, files)
