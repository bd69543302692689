#!/usr/bin/env bash
# End-to-end tests, for any cluster that runs ratline in ratline-system and any registry that it can pull from.
# They run in order, each from where the last one left off. hack/e2e sets the stage and calls this.
#
# Usage: KUBECONFIG=FILE REGISTRY=HOST:PORT [PULL_REGISTRY=HOST:PORT] [OPERATOR_IMAGE=IMAGE] tests/e2e.sh
set -euo pipefail
cd "$(dirname "$0")/.."
source hack/lib/tools.sh
source hack/lib/sample.sh
source hack/lib/testing.sh
: "${KUBECONFIG:?name the cluster to test in}" "${REGISTRY:?name the registry to push to}"
need kubectl crane

# The extension is ready at this version, and the operator of this version has done its work.
runs() {
  await_ready "$1"
  kubectl wait widget/kept --for=jsonpath=.status.operatorVersion="$1" --timeout=2m
}

an_extension_installs() {
  publish 1.0.0 1.0.1 1.1.0
  apply_catalog
  ask_for 1.0.0
  await_ready 1.0.0
  make_widget
  runs 1.0.0
}

its_webhooks_convert_and_refuse() {
  expect "$(kubectl get widgets.v1alpha1.example.com kept -o jsonpath='{.spec.count}')" 1
  expect "$(kubectl patch widget/kept --type=merge -p '{"spec": {"size": -1}}' 2>&1)" '*spec.size is negative*'
}

a_range_takes_its_highest_version_and_names_the_next() {
  ask_for '>=1.0.0 <1.1.0'
  runs 1.0.1
  expect "$(kubectl get clusterextension widgets -o jsonpath='{.status.conditions[?(@.type=="UpgradeAvailable")]}')" \
    '*1.1.0*OutsideRange*'
}

a_polled_catalog_brings_a_new_version() {
  publish 1.0.0 1.0.1 1.0.2 1.1.0 1.2.0 2.0.0
  runs 1.0.2
}

an_upgrade_takes_every_hop() {
  local hops
  ask_for 2.0.0
  hops=$(follow_record 2.0.0 | grep -o 'bundleVersion=[^ ]*' | cut -d= -f2 | xargs)
  expect "$hops" '*1.1.0 1.2.0 2.0.0'
  runs 2.0.0
  expect "$(migrations)" '1.0.0 1.0.1 1.0.2 1.1.0 1.2.0 2.0.0'
}

a_restarted_controller_repairs_from_the_record() {
  local before
  before=$(holder)
  kubectl -n ratline-system delete pods --selector app.kubernetes.io/name=ratline
  kubectl -n widgets delete deployment widget-operator
  kubectl -n widgets wait deployment/widget-operator --for=create --timeout=5m
  kubectl patch widget/kept --subresource=status --type=merge -p '{"status": null}'
  runs 2.0.0
  kubectl -n ratline-system rollout status deployment/ratline --timeout=5m
  [[ $(holder) != "$before" ]] || die "the Lease has not changed hands"
}

an_uninstall_removes_the_operator_and_keeps_its_data() {
  kubectl delete clusterextension widgets --timeout=5m
  expect "$(kubectl get deployments,serviceaccounts,clusterroles,clusterrolebindings --all-namespaces -o name \
    --selector olm.operatorframework.io/owner-name=widgets)" ''
  expect "$(kubectl -n ratline-system get secret ratline.release.widgets --ignore-not-found)" ''
  expect "$(migrations)" '*2.0.0'
}

trap 'kubectl get clusterextensions,clustercatalogs -o yaml >&2' EXIT
run_tests \
  an_extension_installs \
  its_webhooks_convert_and_refuse \
  a_range_takes_its_highest_version_and_names_the_next \
  a_polled_catalog_brings_a_new_version \
  an_upgrade_takes_every_hop \
  a_restarted_controller_repairs_from_the_record \
  an_uninstall_removes_the_operator_and_keeps_its_data
trap - EXIT
