# shellcheck shell=bash
# Finds or fetches the programs of a test cluster. Sourced; the caller then says `need etcd kubectl ...`.

tools=${XDG_CACHE_HOME:-$HOME/.cache}/ratline/tools
# The system's programs come first, but for those that are too old.
PATH=${KUBEBUILDER_ASSETS:+$KUBEBUILDER_ASSETS:}$tools-newer:$PATH:$tools/bin

# No script leaves catalogs in the cache of the user who runs it.
export RATLINE_CATALOG_CACHE_BYTES=0

kubernetes_release=v1.34.3
etcd_release=v3.6.5
kustomize_release=v5.8.1
crane_release=v0.21.6
actionlint_release=v1.7.7
oldest_skopeo=1.22
declare -A helm_release=([helm3]=v3.19.0 [helm4]=v4.2.0)
declare -A cosign_release=([cosign2]=v2.6.0 [cosign3]=v3.0.4)

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

have() {
  command -v "$1" >/dev/null
}

# An older skopeo gives other verdicts on signatures than the tests expect.
is_usable() {
  have "$1" || return
  [[ $1 == skopeo ]] || return 0
  hash -r
  printf '%s\n' "$oldest_skopeo" "$(skopeo --version | cut -d' ' -f3)" | sort --version-sort --check=quiet
}

host_architecture() {
  case $(uname -sm) in
    'Linux x86_64') echo amd64 ;;
    'Linux aarch64') echo arm64 ;;
    *) die "this needs Linux on amd64 or arm64" ;;
  esac
}

# Puts each named program on PATH.
need() {
  local program
  for program in "$@"; do
    is_usable "$program" && continue
    mkdir -p "$tools/bin"
    (
      # Tests start several clusters at once; the first fetches and the others find the result.
      flock 9
      is_usable "$program" && exit
      echo "fetching $program into $tools" >&2
      if [[ $program == docker-registry ]]; then
        from_debian "$program"
      elif [[ $program == skopeo-gpgme ]]; then
        skopeo_from_debian
      elif have micromamba; then
        from_conda "$program"
      else
        from_maker "$program"
      fi >&2
    ) 9>"$tools.lock"
    is_usable "$program" || die "could not fetch $program: install it, or name its folder in KUBEBUILDER_ASSETS"
  done
}

from_conda() {
  local package=$1 verb=install
  case $1 in
    kube-*) package=kubernetes-server=${kubernetes_release#v} ;;
    etcdctl) package=etcd ;;
    skopeo) package="skopeo>=$oldest_skopeo" ;;
    kubectl) package=kubernetes-client=${kubernetes_release#v} ;;
    cosign[23] | helm[34])
      # The two versions have one name, so each gets a prefix of its own.
      case $1 in
        helm*) package=kubernetes-helm=${helm_release[$1]#v} ;;
        *) package=cosign=${cosign_release[$1]#v} ;;
      esac
      micromamba create --yes --quiet --prefix "$tools-$1" --override-channels --channel conda-forge "$package"
      ln -sf "$tools-$1/bin/${1%?}" "$tools/bin/$1"
      return
      ;;
  esac
  if [[ ! -d $tools/conda-meta ]]; then
    verb=create
    rm -rf "$tools" # micromamba makes its prefix itself
  fi
  micromamba "$verb" --yes --quiet --prefix "$tools" --override-channels --channel conda-forge "$package"
  if [[ $1 == skopeo ]]; then
    mkdir -p "$tools-newer"
    ln -sf "$tools/bin/skopeo" "$tools-newer"
  fi
}

# Unpacks the program from the Debian package of its name. It needs no root and leaves the system's lists alone.
from_debian() {
  have apt-get || die "install $1, the registry of the Distribution project"
  local download
  download=$(mktemp -d)
  local apt=(apt-get -qq -o "Dir::State::Lists=$download" -o "Dir::Cache=$download" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  (cd "$download" && "${apt[@]}" download "$1")
  dpkg-deb --extract "$download"/*.deb "$download/files"
  install "$download/files/usr/bin/$1" "$tools/bin/$1"
  rm -r "$download"
}

# Debian's skopeo can sign with GPG, which conda-forge's cannot, but it is too old to judge Sigstore signatures.
# It is unpacked with the libraries that this system lacks.
skopeo_from_debian() {
  have apt-get || die "put a skopeo that can sign with GPG on PATH as skopeo-gpgme"
  local download package files=$tools-skopeo
  download=$(mktemp -d)
  local apt=(apt-get -qq -o "Dir::State::Lists=$download" -o "Dir::Cache=$download" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" -o Debug::NoLocking=1 install --download-only --reinstall --no-install-recommends skopeo
  for package in "$download"/archives/*.deb; do dpkg-deb --extract "$package" "$files"; done
  printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' \
    "$files/lib/$(uname -m)-linux-gnu:$files/usr/lib/$(uname -m)-linux-gnu" "$files/usr/bin/skopeo" >"$download/wrapper"
  install "$download/wrapper" "$tools/bin/skopeo-gpgme"
  rm -r "$download"
}

from_maker() {
  local arch machine base file download
  arch=$(host_architecture)
  machine=${arch/amd64/x86_64}
  download=$(mktemp -d)
  case $1 in
    kube*)
      base=https://dl.k8s.io/release/$kubernetes_release/bin/linux/$arch
      fetch_checked "$base/$1" "$(curl -fsSL "$base/$1.sha256")" "$download/$1"
      ;;
    etcd | etcdctl)
      base=https://github.com/etcd-io/etcd/releases/download/$etcd_release file=etcd-$etcd_release-linux-$arch
      fetch_checked "$base/$file.tar.gz" "$(listed_sum "$base/SHA256SUMS" "$file.tar.gz")" "$download/archive"
      tar -xzf "$download/archive" -C "$download" --strip-components=1 "$file/$1"
      ;;
    kustomize)
      base=https://github.com/kubernetes-sigs/kustomize/releases/download/kustomize%2F$kustomize_release
      file=kustomize_${kustomize_release}_linux_$arch.tar.gz
      fetch_checked "$base/$file" "$(listed_sum "$base/checksums.txt" "$file")" "$download/archive"
      tar -xzf "$download/archive" -C "$download" kustomize
      ;;
    crane)
      base=https://github.com/google/go-containerregistry/releases/download/$crane_release
      file=go-containerregistry_Linux_$machine.tar.gz
      fetch_checked "$base/$file" "$(listed_sum "$base/checksums.txt" "$file")" "$download/archive"
      tar -xzf "$download/archive" -C "$download" crane
      ;;
    actionlint)
      base=https://github.com/rhysd/actionlint/releases/download/$actionlint_release/actionlint_${actionlint_release#v}
      file=${base}_linux_$arch.tar.gz
      fetch_checked "$file" "$(listed_sum "${base}_checksums.txt" "${file##*/}")" "$download/archive"
      tar -xzf "$download/archive" -C "$download" actionlint
      ;;
    cosign[23])
      base=https://github.com/sigstore/cosign/releases/download/${cosign_release[$1]} file=cosign-linux-$arch
      fetch_checked "$base/$file" "$(listed_sum "$base/cosign_checksums.txt" "$file")" "$download/$1"
      ;;
    helm[34])
      file=https://get.helm.sh/helm-${helm_release[$1]}-linux-$arch.tar.gz
      fetch_checked "$file" "$(curl -fsSL "$file.sha256sum" | cut -d' ' -f1)" "$download/archive"
      tar -xzOf "$download/archive" "linux-$arch/helm" >"$download/$1"
      ;;
    skopeo) die "install skopeo $oldest_skopeo or later, or micromamba to fetch it" ;;
    *) die "install $1, or micromamba to fetch it" ;;
  esac
  install "$download/$1" "$tools/bin/$1"
  rm -r "$download"
}

# listed_sum URL FILE: FILE's SHA-256 in a published list.
listed_sum() {
  curl -fsSL "$1" | awk -v file="$2" '$2 == file { print $1 }'
}

# fetch_checked URL SHA256 PATH
fetch_checked() {
  curl -fsSL -o "$3" "$1"
  sha256sum --check --quiet <<<"$2  $3" || die "$1 does not match its published checksum"
}

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || die "$* failed: $output"
}
