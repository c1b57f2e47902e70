# shellcheck shell=bash disable=SC2034,SC2154
# What tests/templates needs. Source dependencies.sh first.

# Sets `template_options` to the options that tell pytest where those are.
need_template_tools() {
  need_packages jq liblz4-1 libreadline8 openmpi-bin slurm-wlm-basic-plugins
  need_venv ray ray==2.61.0
  template_options=("--ray-env=$venv")
  need_venv schemas kubeflow-trainer-api==2.3.0 kubernetes-validate==1.37.0
  template_options+=("--schemas-env=$venv")

  # Unpacked and not installed, since installing these starts daemons.
  command -v dpkg-query >/dev/null || return 0
  local version slurm
  version=$(dpkg-query -W -f '${Version}' slurm-wlm-basic-plugins)
  slurm=$cache/slurm-${version//[^0-9a-z.-]/-}
  if [[ ! -e $slurm/complete ]]; then
    need_network Slurm
    echo "Unpacking Slurm $version into $slurm"
    rm -rf "$slurm"
    mkdir -p "$slurm"
    (
      cd "$slurm" || exit
      apt-get -qq -o APT::Sandbox::User="$(id -un)" download munge \
        {slurm-client,slurmctld,slurmd}="$version"
      for package in *.deb; do dpkg-deb --extract "$package" .; done
      rm -- *.deb
      # Slurm behaves by its program's name.
      for daemon in usr/sbin/*-wlm; do
        [[ ! -e $daemon ]] || mv "$daemon" "${daemon%-wlm}"
      done
      touch complete
    )
  fi
  template_options+=("--slurm=$slurm")
}
