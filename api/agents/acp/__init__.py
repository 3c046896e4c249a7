"""Agents that speak the Agent Client Protocol, each session in a supervised subprocess."""

from peerbus.agents.acp.agent import acp_agent

__all__ = ["acp_agent"]
