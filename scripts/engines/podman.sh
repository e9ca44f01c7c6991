# Debian's Podman, run by root.
# shellcheck shell=bash disable=SC2154

prepare() { install_packages podman catatonit; }

serve() {
  configure_podman
  own_directory /var/lib/containers
  own_directory /var/lib/cni
  own_directory /etc/cni/net.d
  exec "${in_own_network[@]}" podman system service --time 0 "$socket"
}
