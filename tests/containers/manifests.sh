#!/usr/bin/env bash
# usage: manifests.sh TOOLS
# Has a real API server judge docker/kubernetes. Its ports are fixed, so it wants a network
# namespace of its own, and a pid namespace, with which the servers end.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$1:$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

ip link set lo up
openssl genrsa -out "$work/key" 2048 2>/dev/null
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >"$work/tokens"
etcd --data-dir "$work/etcd" &>"$work/etcd.log" &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir "$work" \
  --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
  --service-cluster-ip-range 10.0.0.0/24 --token-auth-file "$work/tokens" \
  --service-account-issuer opd --service-account-key-file "$work/key" \
  --service-account-signing-key-file "$work/key" &>"$work/server.log" &

export KUBECONFIG=/dev/null
kubectl=(kubectl --server https://127.0.0.1:6443 --certificate-authority "$work/apiserver.crt"
  --token "$token" --cache-dir "$work/cache" --namespace opd)
until "${kubectl[@]}" get --raw /readyz &>/dev/null; do
  if ((SECONDS > 120)) || ! kill -0 $!; then tail "$work"/*.log >&2 && exit 1; fi
  sleep 1
done

# A pod's template that breaks the level gets only a warning.
"${kubectl[@]}" create namespace opd
"${kubectl[@]}" label namespace opd pod-security.kubernetes.io/{enforce,warn}=restricted
apply=("${kubectl[@]}" apply --dry-run=server --validate=strict --warnings-as-errors --filename)
"${apply[@]}" docker/kubernetes

# refuses EDIT COMPLAINT: shows that the server does look.
refuses() {
  local answer
  if answer=$(sed "$1" docker/kubernetes/replicas.yaml | "${apply[@]}" - 2>&1) ||
    [[ $answer != *"$2"* ]]; then
    echo "after $1, expected '$2' but got: $answer" >&2 && false
  fi
}
refuses /runAsNonRoot/d 'violate PodSecurity'
refuses s/livenessProbe/lifeProbe/ 'unknown field'
