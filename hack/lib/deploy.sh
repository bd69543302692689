# shellcheck shell=bash
# Deploys ratline from config/, on any cluster or on the loopback one. Sourced from the repository's root, after tools.sh.

# deploy IMAGE REGISTRY: config/ as shipped, but for the image's name and one registry without TLS.
deploy() {
  local overlay
  overlay=$(mktemp -d)
  cat >"$overlay/kustomization.yaml" <<YAML
resources: [$(realpath --relative-to="$overlay" config)]
images: [{name: ratline, newName: "${1%:*}", newTag: "${1##*:}"}]
patches:
  - target: {kind: Deployment}
    patch: '[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--plain-http=$2"}]'
YAML
  quietly kubectl apply --server-side -f crds
  quietly kubectl wait --for=condition=Established -f crds --timeout=5m
  # Pod Security only warns of a Deployment; it refuses the pod later.
  quietly kubectl apply --server-side --warnings-as-errors -k "$overlay"
  rm -r "$overlay"
  quietly kubectl -n ratline-system rollout status deployment/ratline --timeout=5m
}

# Starts hack/cluster and hack/run-pods, and deploys the binary that RATLINE names, or a debug build. Sets KUBECONFIG,
# REGISTRY and `cluster`, the cluster's folder. All of it ends with this shell.
deploy_locally() {
  need kubectl crane jq
  if [[ -z ${RATLINE-} ]]; then
    cargo build --locked --bin ratline
    RATLINE=${CARGO_TARGET_DIR:-target}/debug/ratline
  fi
  cargo build --locked --examples
  coproc servers { exec hack/cluster; }
  # shellcheck disable=SC2154 # set by coproc
  background=("$servers_PID")
  trap stop_locally EXIT
  read -r cluster <&"${servers[0]}"
  # shellcheck disable=SC1091 # written by hack/cluster
  source "$cluster/env"
  export KUBECONFIG REGISTRY KUBECACHEDIR=$cluster/kubectl
  # The node ends when its input closes, which is with this shell.
  exec 8> >(exec hack/run-pods "$cluster" "ratline:=$RATLINE")
  background=("$!" "${background[@]}")
  deploy ratline:local "$REGISTRY"
}

stop_locally() {
  local status=$? pid
  if ((status != 0)); then tail -n 30 "${cluster:-/dev/null}"/pods/*/*/log >&2 || true; fi
  for pid in "${background[@]}"; do
    kill "$pid" 2>/dev/null || true
    wait "$pid" || true
  done
}
