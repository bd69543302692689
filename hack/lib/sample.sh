# shellcheck shell=bash
# Publishes and installs the sample operator of hack/sample. Sourced from the repository's root, after tools.sh.
#
#   REGISTRY        HOST:PORT that images are pushed to
#   PULL_REGISTRY   the same registry as the controller reaches it; by default REGISTRY
#   OPERATOR_IMAGE  the image built from hack/sample/Dockerfile

pull_prefix() {
  echo "${PULL_REGISTRY:-$REGISTRY}/sample"
}

# push_folder DIR NAME:TAG
push_folder() {
  tar -C "$1" -cf "$1.tar" .
  quietly crane append --insecure --oci-empty-base -f "$1.tar" -t "$REGISTRY/sample/$2"
}

# write_bundle DIR VERSION PREVIOUS: the bundle of a version that migrates Widgets from the previous one.
write_bundle() {
  cp -r hack/sample/bundle "$1"
  sed -i "s|@VERSION@|$2|; s|@PREVIOUS@|$3|; s|@IMAGE@|${OPERATOR_IMAGE:-widget-operator:e2e}|" "$1/manifests/csv.yaml"
}

# push_catalog DIR: pushes DIR, whose folder `configs` holds a catalog, as catalog:latest.
push_catalog() {
  # The polled tag never holds the image without its label.
  push_folder "$1" catalog:unlabelled
  quietly crane mutate --insecure "$REGISTRY/sample/catalog:unlabelled" -t "$REGISTRY/sample/catalog:latest" \
    --label operators.operatorframework.io.index.configs.v1=/configs
}

# publish VERSION...: pushes a bundle of each version, and a catalog in which each replaces the one before.
publish() {
  local work version previous='' entries=''
  work=$(mktemp -d)
  mkdir -p "$work/catalog/configs"
  for version in "$@"; do
    write_bundle "$work/$version" "$version" "$previous"
    push_folder "$work/$version" "bundle:$version"
    cat >"$work/catalog/configs/$version.yaml" <<YAML
schema: olm.bundle
package: widget-operator
name: widget-operator.v$version
image: $(pull_prefix)/bundle:$version
properties: [{type: olm.package, value: {packageName: widget-operator, version: $version}}]
YAML
    entries+="{name: widget-operator.v$version${previous:+, replaces: widget-operator.v$previous}}, "
    previous=$version
  done
  cat >"$work/catalog/configs/package.yaml" <<YAML
schema: olm.package
name: widget-operator
defaultChannel: stable
---
schema: olm.channel
package: widget-operator
name: stable
entries: [$entries]
YAML
  push_catalog "$work/catalog"
  rm -r "$work"
}

apply_catalog() {
  kubectl apply -f - <<YAML
apiVersion: olm.operatorframework.io/v1
kind: ClusterCatalog
metadata: {name: sample}
spec:
  source:
    type: Image
    image: {ref: "$(pull_prefix)/catalog:latest", pollIntervalMinutes: 1}
YAML
}

# ask_for RANGE
ask_for() {
  kubectl apply -f - <<YAML
apiVersion: v1
kind: Namespace
metadata: {name: widgets}
---
apiVersion: olm.operatorframework.io/v1
kind: ClusterExtension
metadata: {name: widgets}
spec:
  namespace: widgets
  source:
    sourceType: Catalog
    catalog: {packageName: widget-operator, version: "$1"}
  upgrade:
    operands: [{kind: Widget}]
YAML
}

# Makes the Widget `kept`, and waits until the operator has seen to it.
make_widget() {
  local widget='{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "kept"}, "spec": {"size": 1}}'
  # A Service leads to its pod a moment after that is ready.
  kubectl apply -f - <<<"$widget" 2>/dev/null || { sleep 5 && kubectl apply -f - <<<"$widget"; }
  kubectl wait widget/kept --for=condition=Ready --timeout=2m
}

# Prints the versions that have had that Widget.
migrations() {
  kubectl get widget/kept -o jsonpath='{.status.migrations[*]}'
}

# Prints the record's three plain keys on a line: now, and each time that its version changes, until that is $1.
follow_record() {
  local line previous='' watch
  # shellcheck disable=SC2016 # the variables are the template's
  exec {watch}< <(
    exec kubectl -n ratline-system get secrets --field-selector metadata.name=ratline.release.widgets --watch \
      --request-timeout=5m -o go-template='{{range $key, $value := .data}}
        {{- if eq $key "packageName" "bundleName" "bundleVersion"}}{{$key}}={{base64decode $value}} {{end}}{{end}}{{"\n"}}'
  )
  while read -r -u "$watch" line; do
    if [[ $line == *bundleVersion=[0-9]* && $line != "$previous" ]]; then echo "$line"; fi
    if [[ $line == *"bundleVersion=$1 "* ]]; then kill "$!" && return; fi
    previous=$line
  done
  die "the record did not reach $1"
}

# await_ready VERSION
await_ready() {
  kubectl wait clusterextension/widgets --for=jsonpath=.status.install.bundle.version="$1" --timeout=5m >/dev/null
  kubectl wait clusterextension/widgets --for=condition=Ready --timeout=5m
}
