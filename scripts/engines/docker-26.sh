# Docker 26, from Debian 13's packages.
# shellcheck shell=bash disable=SC2154

prepare() {
  install_packages docker.io
  unpack_packages trixie containerd docker.io
}

serve() {
  PATH=/run/engine/programs/usr/sbin:/run/engine/programs/usr/bin:$PATH
  serve_docker
}
