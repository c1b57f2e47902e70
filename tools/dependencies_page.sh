# shellcheck shell=bash disable=SC2154
# What the HTML report's tests and lint need. Goes after dependencies.sh.

need_browser() {
  need_packages chromium fonts-dejavu-core
}

# Sets `biome` to the formatter and linter of the page, or to nothing without micromamba.
need_biome() {
  local version=2.4.10
  local prefix=$cache/biome-$version
  biome=
  if [[ ! -e $prefix/complete ]]; then
    command -v micromamba >/dev/null || return 0
    need_network "biome $version"
    echo "Installing biome $version into $prefix"
    rm -rf "$prefix"
    micromamba create --quiet --yes --root-prefix "$cache/micromamba" --override-channels \
      --channel conda-forge --prefix "$prefix" "biome=$version"
    touch "$prefix/complete"
  fi
  biome=$prefix/bin/biome
}

# Runs in the repository's root. With --write it also formats.
lint_page() {
  need_biome
  if [[ -z $biome ]]; then
    echo "tools/dev: the HTML report is not linted, since biome needs micromamba" >&2
    return
  fi
  "$biome" check --error-on-warnings "$@"
}
