# shellcheck shell=bash
# Deploys ratline from config/, on any cluster or on the loopback one. Sourced from the repository's root, after tools.sh.

# render KUSTOMIZATION IMAGE [ARCHITECTURE]: prints its objects with that image, and its pods on nodes that can run it.
render() (
  set -e
  overlay=$(mktemp -d)
  trap 'rm -r "$overlay"' EXIT
  cat >"$overlay/kustomization.yaml" <<YAML
resources: ["$(realpath --relative-to="$overlay" "$1")"]
patches:
  - target: {kind: Deployment, name: ratline}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: ratline}
      spec:
        template:
          spec:
            containers: [{name: ratline, image: "$2"}]
            ${3:+nodeSelector: {kubernetes.io/arch: $3\}}
YAML
  kubectl kustomize "$overlay"
)

# Reads what `render` prints, whose keys are sorted, and prints the namespace of ratline's Deployment.
namespace_of_ratline() {
  awk '
    /^kind: / { kind = $2 }
    /^  name: / { name = $2 }
    /^  namespace: / && kind == "Deployment" && name == "ratline" { print $2; found = 1 }
    END { exit !found }
  ' || die "the kustomization has no Deployment named ratline"
}

# deploy KUSTOMIZATION IMAGE [ARCHITECTURE]: applies the CRDs and what `render` prints, and waits until that runs.
deploy() {
  local objects namespace
  objects=$(render "$@")
  namespace=$(namespace_of_ratline <<<"$objects")
  # After a migration, whoever installed OLM v1 still manages the CRDs' fields.
  quietly kubectl apply --server-side --force-conflicts -f crds
  quietly kubectl wait --for=condition=Established -f crds --timeout=5m
  kubectl apply --server-side -f - <<<"$objects" >/dev/null
  if ! kubectl -n "$namespace" rollout status deployment/ratline --timeout=5m; then
    kubectl -n "$namespace" get pods >&2
    die "ratline did not become ready; see kubectl -n $namespace describe pods"
  fi
}

# write_test_overlay FOLDER REGISTRY: config/ as shipped, but for one registry without TLS.
write_test_overlay() {
  mkdir -p "$1"
  cat >"$1/kustomization.yaml" <<YAML
resources: ["$(realpath --relative-to="$1" config)"]
patches:
  - target: {kind: Deployment}
    patch: '[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--plain-http=$2"}]'
YAML
}

# Starts hack/cluster and hack/run-pods. Sets KUBECONFIG, REGISTRY, `cluster`, the cluster's folder, and RATLINE, to a
# debug build unless it names a binary. All of it ends with this shell.
start_locally() {
  need kubectl crane jq
  if [[ -z ${RATLINE-} ]]; then
    cargo build --locked --bin ratline
    RATLINE=${CARGO_TARGET_DIR:-target}/debug/ratline
  fi
  if [[ -z ${RATLINE_EXAMPLES-} ]]; then cargo build --locked --examples; fi
  coproc servers { exec hack/cluster; }
  # shellcheck disable=SC2154 # set by coproc
  background=("$servers_PID")
  trap stop_locally EXIT
  read -r cluster <&"${servers[0]}"
  # shellcheck disable=SC1091 # written by hack/cluster
  source "$cluster/env"
  export KUBECONFIG REGISTRY KUBECACHEDIR=$cluster/kubectl
  # The node ends when its input closes, which is with this shell.
  exec 8> >(exec hack/run-pods "$cluster" "$REGISTRY/ratline@")
  background=("$!" "${background[@]}")
  write_test_overlay "$cluster/overlay" "$REGISTRY"
}

# install_locally BINARY
install_locally() {
  RATLINE=$1 hack/install "$REGISTRY/ratline:local" "$cluster/overlay"
}

deploy_locally() {
  start_locally
  quietly install_locally "$RATLINE"
}

stop_locally() {
  local status=$? pid
  if ((status != 0)); then tail -n 30 "${cluster:-/dev/null}"/pods/*/*/log >&2 || true; fi
  for pid in "${background[@]}"; do
    kill "$pid" 2>/dev/null || true
    wait "$pid" || true
  done
}
