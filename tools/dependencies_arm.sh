# shellcheck shell=bash disable=SC2034,SC2154
# What building and running for aarch64 needs. Source dependencies.sh first.

# Sets `arm_root` to a directory with aarch64's libraries and Python. They are unpacked and not
# installed, so that this machine's package manager need not take on a second architecture.
need_arm_root() {
  need_packages g++-aarch64-linux-gnu qemu-user
  arm_root=$cache/aarch64
  [[ ! -e $arm_root/complete ]] || return 0
  need_network "packages for aarch64"
  echo "Unpacking packages for aarch64 into $arm_root"
  rm -rf "$arm_root"
  local state=$arm_root/apt package link
  mkdir -p "$state"/{lists,archives}/partial "$arm_root"/usr/{bin,lib}
  ln -s usr/bin usr/lib "$arm_root"
  touch "$state/status"
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state"
    -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1)
  "${apt[@]}" update || true
  "${apt[@]}" install -y --download-only --no-install-recommends libasio-dev libcli11-dev \
    libdw-dev libgtest-dev libbenchmark-dev libprotobuf-dev libsodium-dev libspdlog-dev \
    libunwind-dev libxxhash-dev nlohmann-json3-dev coreutils python3 >/dev/null
  for package in "$state"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink -C "$arm_root"
  done
  rm -r "$state"
  while IFS= read -r link; do
    ln -sfnr "$arm_root$(readlink "$link")" "$link"
  done < <(find "$arm_root/usr/lib" -lname '/*')
  touch "$arm_root/complete"
}
