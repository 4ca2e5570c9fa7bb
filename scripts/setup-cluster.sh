#!/usr/bin/env bash
# Puts the programs of a one-node cluster in .venv/kubernetes, for `make test-kubernetes`. It starts no service.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=$PWD/.venv/kubernetes
# Later kubelets drop cgroup v1 and Debian 12's containerd.
conda=(kubernetes-server=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4.2.0 etcd=3.4.16 coredns=1.8.4 cni-plugins=1.3.0)
debian=(containerd runc busybox-static)
wanted="${conda[*]} ${debian[*]}"
[[ $(cat "$prefix/installed" 2>/dev/null) != "$wanted" ]] || exit 0

if ! command -v micromamba >/dev/null; then
    echo "The tests' cluster comes from conda-forge, by micromamba, which is not on your PATH." >&2
    echo "It is one file: see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
    exit 1
fi
if ! command -v apt-get >/dev/null; then
    echo "The tests' cluster needs Debian or Ubuntu, for these packages: ${debian[*]}" >&2
    exit 1
fi

echo "Installing Kubernetes in .venv/kubernetes (900 MB)."
rm -rf "$prefix"
micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${conda[@]}"

# Unpacked, because installing containerd would start it.
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
apt-get -qq download "${debian[@]}" || { apt-get -qq update && apt-get -qq download "${debian[@]}"; }
for package in ./*.deb; do dpkg -x "$package" files; done
find files -type f -path '*bin/*' -exec mv -t "$prefix/bin" {} +
echo "$wanted" >"$prefix/installed"
