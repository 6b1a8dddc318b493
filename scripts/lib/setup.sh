# Installs what is missing on Debian 12 or Ubuntu 24.04, and builds. Sourced by the other scripts.
# System libraries come from apt; what comes from PyPI is checked by hash and stays in .deps.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
deps=$root/.deps
venv=$deps/venv

say() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    fail "there is no sudo; run this as root, then try again: $*"
  fi
}

need_packages() {
  command -v dpkg-query >/dev/null ||
    fail "these scripts need apt; install your system's equivalents of $* and use CMake directly"
  local package missing=()
  for package in "$@"; do
    dpkg-query --show --showformat '${db:Status-Status}\n' "$package" 2>/dev/null |
      grep -qx installed || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "${missing[@]}"
}

# Whether FOLDER holds scripts/requirements/GROUP.txt as that file is now. Usage: FOLDER GROUP.
is_installed() { cmp -s "$root/scripts/requirements/$2.txt" "$1/$2.installed"; }
mark_installed() { cp "$root/scripts/requirements/$2.txt" "$1/$2.installed"; }

# Usage: GROUP [PIP OPTIONS].
pip_install() {
  if [[ ! -x $venv/bin/pip ]]; then
    need_packages ca-certificates python3-venv
    /usr/bin/python3 -m venv --clear "$venv"
  fi
  say "Installing scripts/requirements/$1.txt"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --require-hashes --no-deps \
    --only-binary :all: --requirement "$root/scripts/requirements/$1.txt" "${@:2}"
}

need_python_group() {
  is_installed "$venv" "$1" && return
  pip_install "$1"
  mark_installed "$venv" "$1"
}

# Debian 12's default Boost, 1.74, is too old for the coroutines that the HTTP server uses.
boost_package() {
  if grep -q '^12\.' /etc/debian_version; then echo libboost1.81-dev; else echo libboost-dev; fi
}

need_xgrammar() {
  local folder=$deps/xgrammar pin=$root/scripts/requirements/xgrammar.txt
  is_installed "$folder" xgrammar && return
  need_packages ca-certificates curl
  say "Fetching xgrammar"
  rm -rf "$folder"
  mkdir -p "$folder"
  local archive=$folder/source.tar.gz
  curl --fail --silent --show-error --location --retry 3 --output "$archive" \
    "$(grep --only-matching 'https://[^ ]*' "$pin")"
  grep --quiet "sha256:$(sha256sum <"$archive" | cut -c 1-64)$" "$pin" ||
    fail "the download of xgrammar does not have the hash in $pin"
  tar --extract --file "$archive" --directory "$folder" --strip-components 1 --no-same-owner \
    --touch --wildcards --no-wildcards-match-slash '*/LICENSE' '*/NOTICE' '*/cpp' '*/include' \
    '*/3rdparty/dlpack' '*/3rdparty/picojson'
  rm "$archive"
  sed '/\*\//q' "$folder/3rdparty/picojson/picojson.h" >"$folder/3rdparty/picojson/LICENSE"
  mark_installed "$folder" xgrammar
}

need_build_tools() {
  need_packages ca-certificates ccache cmake g++ ninja-build pkg-config "$(boost_package)" \
    libcli11-dev libcurl4-openssl-dev libfmt-dev libgrpc++-dev libhwy-dev libpcre2-dev \
    libprotobuf-dev libspdlog-dev libssl-dev libutf8proc-dev nlohmann-json3-dev \
    prometheus-cpp-dev protobuf-compiler protobuf-compiler-grpc
  need_xgrammar
}

need_test_libraries() { need_packages libbenchmark-dev libgmock-dev libgtest-dev openssl; }

need_packaging_tools() { need_packages dpkg-dev file; }

# Takes one program from a package without installing it, which would start a server.
# Usage: PACKAGE PATH.
unpack_program() {
  say "Fetching ${2##*/}"
  local folder
  folder=$(mktemp --directory)
  (cd "$folder" && apt-get download -qq "$1" && dpkg-deb --extract ./*.deb .)
  install -D "$folder/$2" "$deps/bin/${2##*/}"
  rm -r "$folder"
}

apt_has() { [[ $(apt-cache show "$1" 2>/dev/null) ]]; }

# Version 22 does not search the system's headers, where 19 spends most of its time.
clang_tidy_package() {
  if apt_has clang-tidy-22; then echo clang-tidy-22; else echo clang-tidy-19; fi
}

need_promtool() {
  [[ -x $deps/bin/promtool ]] && return
  as_root apt-get update -qq
  local package=prometheus
  if apt_has promtool; then package=promtool; fi
  unpack_program "$package" usr/bin/promtool
}

need_nginx() {
  [[ -x $deps/bin/nginx ]] && return
  as_root apt-get update -qq
  unpack_program nginx usr/sbin/nginx
}

# Reading compose files takes no Docker engine. Debian 12's own Compose, 1.29, is too old for them.
need_compose() {
  [[ -x $deps/bin/docker-compose ]] && return
  as_root apt-get update -qq
  if apt_has docker-compose-v2; then
    unpack_program docker-compose-v2 usr/libexec/docker/cli-plugins/docker-compose
  elif command -v micromamba >/dev/null; then
    say "Fetching docker-compose"
    micromamba create --quiet --yes --prefix "$deps/compose" --channel conda-forge docker-compose=5
    install -D "$deps/compose/bin/docker-compose" "$deps/bin/docker-compose"
    rm -r "$deps/compose"
  elif ! docker compose version &>/dev/null; then
    say "The tests of the compose files will be skipped: install Docker Compose or micromamba"
  fi
}

need_cutlass() {
  local folder=$deps/cutlass
  is_installed "$folder" cutlass && [[ -f $folder/LICENSE.txt ]] && return
  rm -rf "$folder"
  pip_install cutlass --no-compile --target "$folder/wheel"
  mv "$folder/wheel/cutlass_library/source/include" "$folder/include"
  mv "$folder"/wheel/*.dist-info/licenses/LICENSE.txt "$folder"
  rm -r "$folder/wheel"
  mark_installed "$folder" cutlass
}

# Lays NVIDIA's wheels out as the toolkit that nvcc and CMake expect.
need_cuda_wheels() {
  local folder=$deps/cuda library
  is_installed "$folder" cuda && return
  rm -rf "$folder" "$folder.wheels"
  pip_install cuda --no-compile --target "$folder.wheels"
  mv "$folder.wheels/nvidia/cu13" "$folder"
  mv "$folder.wheels"/nvidia/nccl/include/* "$folder/include"
  mv "$folder.wheels"/nvidia/nccl/lib/* "$folder/lib"
  rm -r "$folder.wheels"
  ln -s lib "$folder/lib64"
  for library in "$folder"/lib/*.so.*; do
    ln -sf "${library##*/}" "${library%.so.*}.so"
  done
  mark_installed "$folder" cuda
}

# Prints the path of an installed nvcc 13 that has cuBLAS and NCCL with it, or fails.
installed_nvcc() {
  local nvcc toolkit
  for nvcc in "${CUDACXX:-}" "$(command -v nvcc)" /usr/local/cuda/bin/nvcc; do
    [[ -x $nvcc && $("$nvcc" --version) == *"release 13."* ]] || continue
    toolkit=$(dirname "$(realpath "$nvcc")")/..
    [[ -f $toolkit/include/cublasLt.h ]] || continue
    [[ -f $toolkit/include/nccl.h || -f /usr/include/nccl.h ]] || continue
    echo "$nvcc"
    return
  done
  return 1
}

# Leaves CUDACXX, which CMake reads, naming the compiler.
need_cuda() {
  need_cutlass
  if ! CUDACXX=$(installed_nvcc); then
    need_cuda_wheels
    CUDACXX=$deps/cuda/bin/nvcc
  fi
  export CUDACXX
}

has_gpu() { [[ $(nvidia-smi --list-gpus 2>/dev/null) == GPU* ]]; }

# Prints ON or OFF: whether this machine calls for the CUDA worker.
cuda_by_default() { if has_gpu; then echo ON; else echo OFF; fi; }

# Usage: PRESET [CMAKE OPTIONS]. Installs what -DWEFT_CUDA=ON needs, if that is among the options.
configure() {
  need_build_tools
  if [[ " $* " == *" -DWEFT_CUDA=ON "* ]]; then need_cuda; fi
  cmake -S "$root" --log-level=WARNING --preset "$@"
}

parallel_jobs() { echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"; }

# Usage: PRESET [CMAKE OPTIONS].
build() {
  say "Building ($1)"
  (cd "$root" && cmake --build --preset "$@" --parallel "$(parallel_jobs)")
}
