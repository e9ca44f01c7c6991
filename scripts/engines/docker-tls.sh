# Debian's Docker on a loopback port, with TLS both ways. Like a remote engine, it cannot see the
# client's temporary files.
# shellcheck shell=bash disable=SC2154,SC2034

certify() { # PATH_PREFIX NAME OPENSSL_ARG...
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -config /dev/null \
    -keyout "$1key.pem" -out "$1cert.pem" -subj "/CN=$2" "${@:3}" 2>"$scratch/log" || fail "$(cat "$scratch/log")"
}

prepare() {
  install_packages docker.io openssl python3
  local signed=(-CA "$scratch/ca-cert.pem" -CAkey "$scratch/ca-key.pem" -addext 'basicConstraints=CA:FALSE')
  mkdir "$scratch/client"
  certify "$scratch/ca-" authority -addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign
  certify "$scratch/server-" server "${signed[@]}" -addext extendedKeyUsage=serverAuth \
    -addext subjectAltName=IP:127.0.0.1
  certify "$scratch/client/" client "${signed[@]}" -addext extendedKeyUsage=clientAuth
  cp "$scratch/ca-cert.pem" "$scratch/client/ca.pem"
  dirname "$scratch" >"$scratch/tmpdir"
  free_port >"$scratch/port"
  client=("DOCKER_HOST=tcp://127.0.0.1:$(<"$scratch/port")" DOCKER_TLS_VERIFY=1 "DOCKER_CERT_PATH=$scratch/client")
}

serve() {
  own_directory /etc/docker
  mount -t tmpfs tmpfs "$(</run/shared/tmpdir)"
  mount -t tmpfs tmpfs /tmp
  # The port is opened in the machine's network and handed to the engine, as systemd would do it.
  local listen='
import os, socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
os.dup2(listener.fileno(), 3)
os.set_inheritable(3, True)
os.environ.update(LISTEN_FDS="1", LISTEN_PID=str(os.getpid()))
os.execvp(sys.argv[2], sys.argv[2:])'
  exec python3 -c "$listen" "$(</run/shared/port)" "${in_own_network[@]}" "${dockerd[@]}" --host fd:// --tlsverify \
    --tlscacert /run/shared/ca-cert.pem --tlscert /run/shared/server-cert.pem --tlskey /run/shared/server-key.pem
}
