#!/usr/bin/env bash
# Installs the Helm chart on a Kubernetes API server of its own, on loopback, which validates every object, also
# against the restricted pod security standard. There are no nodes, so no pod runs: the test suite runs their commands.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
. scripts/common.sh
# shellcheck source=scripts/sale.sh
. scripts/sale.sh
PATH=$PWD/target/helm/bin:$PWD/target/kubernetes/bin:$PATH

work=$(mktemp -d)
servers=()
trap 'kill -KILL "${servers[@]}"; wait 2>/dev/null; rm -rf "$work"' EXIT
read -r store peers api < <(free_ports 3)

etcd --data-dir "$work/etcd" --unsafe-no-fsync --listen-peer-urls "http://127.0.0.1:$peers" \
  --listen-client-urls "http://127.0.0.1:$store" --advertise-client-urls "http://127.0.0.1:$store" &>"$work/etcd.log" &
servers+=($!)
openssl genrsa -out "$work/key.pem" 2048
token=$(openssl rand -hex 16)
echo "$token,check,1,system:masters" >"$work/tokens"
kube-apiserver --etcd-servers "http://127.0.0.1:$store" --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
  --endpoint-reconciler-type none --secure-port "$api" --cert-dir "$work" --token-auth-file "$work/tokens" \
  --service-cluster-ip-range 10.0.0.0/24 --service-account-issuer check --service-account-key-file "$work/key.pem" \
  --service-account-signing-key-file "$work/key.pem" &>"$work/api.log" &
servers+=($!)

export KUBECONFIG=$work/kubeconfig
{
  kubectl config set-cluster check --server "https://127.0.0.1:$api" --certificate-authority "$work/apiserver.crt"
  kubectl config set-credentials check --token "$token"
  kubectl config set-context check --cluster check --user check --namespace shop
  kubectl config use-context check
} >/dev/null
for _ in {1..120}; do
  kubectl get --raw /readyz &>/dev/null && break
  sleep 1
done
kubectl create namespace shop || die "the API server did not start: $(tail -n 5 "$work/api.log")"
kubectl label namespace shop pod-security.kubernetes.io/warn=restricted

chart=(shop deploy/helm --values deploy/helm/example/values.yaml --set-file rules=deploy/helm/example/rules.yaml)
helm template "${chart[@]}" | kubectl apply --dry-run=server --validate=strict --warnings-as-errors --filename -
helm install "${chart[@]}" --no-hooks
helm upgrade "${chart[@]}" --no-hooks --set gateway.autoscaling.enabled=false
say "The API server accepts the chart"
