# Containers of a bare Debian 12, from debootstrap, without an engine or a registry: buildah runs
# their commands in a chroot. Sourcing this makes the folder $work, which is removed on exit.
# shellcheck shell=bash
# shellcheck source=scripts/lib/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

((EUID == 0)) || fail "debootstrap needs root; run this with sudo"
grep -q '^12\.' /etc/debian_version ||
  fail "this needs Debian 12: packages that are built here must fit a Debian 12 root"
need_packages buildah debootstrap

work=$(mktemp --directory)
trap 'rm -rf --one-file-system "$work"' EXIT

buildah() {
  BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker \
    command buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs "$@"
}

# Makes the image weft-bare.
make_bare_image() {
  local archive=$deps/bare-root.tar container
  if [[ ! -f $archive ]]; then
    say "Bootstrapping Debian 12"
    debootstrap --variant=minbase bookworm "$work/root" >/dev/null
    rm "$work"/root/var/cache/apt/archives/*.deb
    tar --create --file "$work/root.tar" --directory "$work/root" .
    install -D --mode 644 "$work/root.tar" "$archive"
  fi
  container=$(buildah from scratch)
  buildah add --quiet "$container" "$archive" /
  buildah commit --quiet --rm "$container" weft-bare >/dev/null
}

# Has the build download the test model, and copies it to $work/model, for any user to read.
fetch_model() {
  local name=HuggingFaceTB/SmolLM2-135M-Instruct cache=${HF_HOME:-$HOME/.cache/huggingface}
  "$root/build/bin/weft" generate --model "$name" --device cpu --max-tokens 1 Hello >/dev/null
  cache=${HF_HUB_CACHE:-$cache/hub}/models--${name/\//--}
  cp --recursive --dereference "$cache/snapshots/$(<"$cache/refs/main")" "$work/model"
  chmod -R a+rX "$work/model"
}

# Usage: CONTAINER.
refuse_build_tools() {
  local found
  found=$(buildah run "$1" -- dpkg-query --show | sed 's/[:\t].*//')
  if grep -E '^((lib)?python.*|(gcc|g\+\+|cpp|clang)(-[0-9]+)?|binutils|.*-dev)$' <<<"$found"; then
    fail "running Weft must not take the packages above"
  fi
}
