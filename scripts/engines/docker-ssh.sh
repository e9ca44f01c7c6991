# Debian's Docker behind an sshd of its own, on a loopback port.
# shellcheck shell=bash disable=SC2154,SC2034

prepare() {
  local port
  install_packages docker.io openssh-client libwrap0 python3
  # Installing the server would also start it, open to the network.
  unpack_packages bookworm openssh-server
  make_user
  port=$(free_port)
  mkdir "$scratch"/{bin,sshd}
  ssh-keygen -q -t ed25519 -N '' -C '' -f "$scratch/key"
  ssh-keygen -q -t ed25519 -N '' -C '' -f "$scratch/sshd/key"
  echo "restrict $(<"$scratch/key.pub")" >"$scratch/sshd/authorized_keys"
  echo "[127.0.0.1]:$port $(<"$scratch/sshd/key.pub")" >"$scratch/known_hosts"
  cat >"$scratch/sshd/config" <<CONFIG
ListenAddress 127.0.0.1:$port
HostKey /run/sshd/key
AuthorizedKeysFile /run/sshd/authorized_keys
AuthenticationMethods publickey
AllowUsers $user
PidFile none
MaxStartups 200
SetEnv DOCKER_HOST=$socket
CONFIG
  cat >"$scratch/ssh_config" <<CONFIG
IdentityFile "$scratch/key"
IdentitiesOnly yes
IdentityAgent none
UserKnownHostsFile "$scratch/known_hosts"
GlobalKnownHostsFile /dev/null
StrictHostKeyChecking yes
BatchMode yes
# The default exchange takes several times as long, and clients connect often.
KexAlgorithms curve25519-sha256
CONFIG
  printf '#!/bin/bash\nexec /usr/bin/ssh -F %q "$@"\n' "$scratch/ssh_config" >"$scratch/bin/ssh"
  chmod +x "$scratch/bin/ssh"
  client=("DOCKER_HOST=ssh://$user@127.0.0.1:$port" "PATH=$scratch/bin:$PATH")
}

serve() {
  cp -r /run/shared/sshd /run/sshd
  chown -R "$user" /run/sshd
  chmod 711 /run/shared
  # Without root, sshd can log in no other user.
  "${as_user[@]}" /run/engine/programs/usr/sbin/sshd -D -e -f /run/sshd/config &
  serve_docker --group "$user"
}
