# shellcheck shell=bash
# Makes the Dockerfile's image from a binary, without Docker. Sourced from the repository's root, after tools.sh.

# architecture_of BINARY: amd64 or arm64, by its ELF header.
architecture_of() {
  case $(od -An -tx1 -N20 "$1" | tr -d ' \n') in
    7f454c46*3e00) echo amd64 ;;
    7f454c46*b700) echo arm64 ;;
    *) die "$1 is not a Linux program for amd64 or arm64" ;;
  esac
}

# A program that needs shared libraries names their loader just after its headers.
is_static() {
  ! grep -aq '/ld-[a-z]*-' <(head -c 4096 "$1")
}

# Prints the file of this system's CA certificates: Debian's, Fedora's or SUSE's.
ca_certificates() {
  local file
  for file in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem; do
    if [[ -s $file ]]; then echo "$file" && return; fi
  done
  die "found no CA certificates for the image; install the package ca-certificates"
}

# push_image BINARY IMAGE: prints REPOSITORY@DIGEST. The same files give the same digest, and so restart no pod.
push_image() (
  set -e
  built_for=$(architecture_of "$1")
  certificates=$(ca_certificates)
  work=$(mktemp -d)
  trap 'rm -r "$work"' EXIT

  install -d -m 755 "$work"/root/etc{,/ssl,/ssl/certs}
  install -d -m 1777 "$work/root/tmp"
  install -m 644 "$certificates" "$work/root/etc/ssl/certs/ca-certificates.crt"
  install -m 644 LICENSE "$work/root"
  install -m 755 "$1" "$work/root/ratline"
  cd "$work"
  tar -C root --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -cf layer.tar LICENSE etc ratline tmp

  # The format of `docker save`, so that one push gives the tag a whole image.
  cat >config.json <<JSON
{
  "os": "linux",
  "architecture": "$built_for",
  "config": {"User": "65532:65532", "Entrypoint": ["/ratline"]},
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -d' ' -f1)"]}
}
JSON
  echo '[{"Config": "config.json", "Layers": ["layer.tar"]}]' >manifest.json
  tar -cf image.tar manifest.json config.json layer.tar
  quietly crane push --image-refs pushed image.tar "$2"
  cat pushed
)
