# The base with Claude Code. The build context holds `agent/claude`, from its npm package.
# Claude Code is proprietary, so check its terms before you share this image.
ARG BASE
FROM ${BASE}

COPY agent /opt/cofferdam/agents/claude-code

ARG VERSION
LABEL cofferdam.agent.claude-code=${VERSION}
