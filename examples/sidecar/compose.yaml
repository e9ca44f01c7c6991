# Cofferdam beside the engine's socket, after `make sidecar`. From your project's folder:
#
#   docker compose -f path/to/compose.yaml --project-directory . run --rm cofferdam run "Fix the test"
services:
  cofferdam:
    image: cofferdam-sidecar
    volumes:
      # Whoever holds this socket is root on the machine. No sandbox gets it.
      - /var/run/docker.sock:/var/run/docker.sock
      - .:/workspace
      - cache:/cache
      - state:/state
    environment:
      - ANTHROPIC_API_KEY
      - ANTHROPIC_BASE_URL
    read_only: true
    # Time to write the work back after SIGTERM.
    stop_grace_period: 1m

volumes:
  cache:
  state:
