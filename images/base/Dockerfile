# The tools that every agent expects, the bridge, and a user that is not root.
# The build context holds one file: `bridge`, from `cofferdam export bridge`.
FROM debian:bookworm-slim

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      bash ca-certificates git procps python3 python-is-python3 python3-yaml ripgrep \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 1000 --user-group --create-home --shell /bin/bash --comment 'Cofferdam agent' agent \
 && install -d -o agent -g agent /workspace \
 && find / -xdev -type f -perm /6000 -exec chmod a-s {} +

COPY bridge /opt/cofferdam/bridge

# Tells the host that the bridge, the user and its folders are here already.
LABEL cofferdam.protocol=1 cofferdam.libc=glibc
USER 1000:1000
WORKDIR /workspace
ENTRYPOINT ["/opt/cofferdam/bridge"]
