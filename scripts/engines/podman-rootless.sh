# Debian's Podman, run by an unprivileged user.
# shellcheck shell=bash disable=SC2154

prepare() {
  install_packages podman catatonit uidmap slirp4netns
  make_user
}

serve() {
  configure_podman
  enter_rootless
  # Left to itself this version copies every layer in full.
  exec "${in_own_network[@]}" "${as_user[@]}" podman --storage-driver overlay system service --time 0 "$socket"
}
