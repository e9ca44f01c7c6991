# Debian's Docker, with gVisor as the runtime `runsc` beside the default one.
# shellcheck shell=bash disable=SC2154

prepare() { install_packages docker.io runsc; }

# On recent kernels this runsc refuses to start with networking enabled, so its containers get
# loopback alone, whichever network they ask for.
serve() {
  echo '{"runtimes": {"runsc": {"path": "/usr/bin/runsc", "runtimeArgs": ["--network=none"]}}}' >/run/daemon.json
  serve_docker --config-file /run/daemon.json
}
