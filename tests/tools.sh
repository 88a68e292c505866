# Sourced by the scripts that need programs besides Rust.

# need PROGRAM DEBIAN_PACKAGE HOMEBREW_FORMULA
need() {
  command -v "$1" >/dev/null && return
  if command -v apt-get >/dev/null; then
    echo "$1 is not on PATH; installing $2 with apt" >&2
    local root=(env DEBIAN_FRONTEND=noninteractive)
    [ "$(id -u)" = 0 ] || root=(sudo "${root[@]}")
    "${root[@]}" apt-get update -qq
    "${root[@]}" apt-get install -y -qq --no-install-recommends "$2"
  elif command -v brew >/dev/null; then
    echo "$1 is not on PATH; installing $3 with brew" >&2
    brew install "$3"
  else
    echo "$1 is not on PATH, and there is no apt or brew to install it with" >&2
    return 1
  fi
}

# Few distributions have Valkey, so conda-forge's build comes first where there is micromamba.
need_valkey() {
  if ! command -v valkey-server >/dev/null && command -v micromamba >/dev/null; then
    local prefix="$PWD/target/valkey"
    [ -x "$prefix/bin/valkey-server" ] || micromamba create -y -q -p "$prefix" -c conda-forge valkey-server
    PATH="$PATH:$prefix/bin"
  fi
  need valkey-server valkey-server valkey
}
