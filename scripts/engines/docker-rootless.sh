# Debian's Docker under RootlessKit, run by an unprivileged user.
# shellcheck shell=bash disable=SC2154

prepare() {
  install_packages docker.io rootlesskit uidmap slirp4netns
  make_user
}

serve() {
  enter_rootless
  # The engine writes here. Docker's own launcher would overlay /run with symbolic links instead,
  # and runc refuses a root file system behind one.
  chown "$user" /run
  exec "${in_own_network[@]}" "${as_user[@]}" rootlesskit --net slirp4netns --disable-host-loopback \
    --port-driver builtin --copy-up /etc --propagation rslave dockerd --data-root "$HOME/data" --host "$socket"
}
