# The base with Claude Code. The build context holds one file: `claude`, from its npm package.
# Claude Code is proprietary, so check its terms before you share this image.
ARG BASE
FROM ${BASE}

COPY claude /opt/cofferdam/agents/claude-code/claude

ARG VERSION
LABEL cofferdam.agent.claude-code=${VERSION}
