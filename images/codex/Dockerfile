# The base with Codex. The build context holds `agent/codex` and `agent/codex-code-mode-host`, from its npm package.
ARG BASE
FROM ${BASE}

COPY agent /opt/cofferdam/agents/codex

ARG VERSION
LABEL cofferdam.agent.codex=${VERSION}
