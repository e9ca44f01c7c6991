# What the kinds of engine share.
# shellcheck shell=bash disable=SC2034,SC2154

user=cofferdam-test
socket=unix:///run/shared/engine.sock

# For `prepare`.

make_user() {
  id "$user" >/dev/null 2>&1 && return
  say "adding the system user $user, with subordinate ids"
  useradd --system --add-subids-for-system --user-group --home-dir / --shell /bin/sh "$user"
}

# apt gets lists of its own, so the machine's packages and sources stay as they are.
unpack_packages() { # RELEASE PACKAGE...
  local release=$1 apt=$scratch/apt mirror deb
  shift
  [[ ! -d $home/programs ]] || return 0
  say "unpacking $* from Debian $release into $home/programs"
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | sed -n '\|/debian/$|p' | sed -n 1p)
  [[ -n $mirror ]] || fail "apt's sources name no Debian mirror"
  mkdir -p "$apt"/{lists/partial,parts}
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release main" >"$apt/list"
  local options=(-o "Dir::Etc::sourcelist=$apt/list" -o "Dir::Etc::sourceparts=$apt/parts"
    -o "Dir::State::lists=$apt/lists" -o "Dir::Cache=$apt" -o Acquire::Languages=none -o APT::Sandbox::User=root)
  (cd "$apt" && apt_get "${options[@]}" update && apt_get "${options[@]}" download "${@/%//$release}") ||
    fail "apt-get cannot download $* from Debian $release"
  rm -rf "$home/partial"
  for deb in "$apt"/*.deb; do dpkg -x "$deb" "$home/partial"; done
  mv "$home/partial" "$home/programs"
  rm -rf "$apt"
}

free_port() { python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }

# For `serve`. The arrays are prefixes for a command, and each keeps its process id. A shell starts
# background jobs with SIGINT ignored, which containers must not inherit.

in_own_network=(env --default-signal unshare --net sh -c 'ip link set lo up && exec "$@"' sh)
as_user=(setpriv --reuid "$user" --regid "$user" --init-groups)
dockerd=(dockerd --data-root /run/engine/data)

# Gives the engine a directory of its own in place of one that others on the machine use.
own_directory() {
  mkdir -p "$1" "/run/engine/own$1"
  mount --bind "/run/engine/own$1" "$1"
}

# /etc/docker holds the default engine's settings, and the key that its id comes from.
serve_docker() {
  own_directory /etc/docker
  exec "${in_own_network[@]}" "${dockerd[@]}" --host "$socket" "$@"
}

enter_rootless() {
  export HOME=/run/engine/home XDG_RUNTIME_DIR=/run/user/engine USER=$user
  install -d -o "$user" -g "$user" -m 700 "$HOME" "$XDG_RUNTIME_DIR"
  chown "$user" /run/shared
  # slirp4netns needs this device with the mode that udev gives it, and not every machine runs udev.
  mount -t tmpfs -o mode=755 tmpfs /dev/net
  mknod -m 666 /dev/net/tun c 10 200
}

# The defaults ask systemd for cgroups and logs, and for limits that root cannot always grant.
configure_podman() {
  export CONTAINERS_CONF=/run/containers.conf
  cat >"$CONTAINERS_CONF" <<TOML
[containers]
default_ulimits = ["nofile=$(ulimit -Hn):$(ulimit -Hn)", "nproc=4096:4096"]
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
TOML
}
