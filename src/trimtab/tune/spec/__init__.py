"""The spec of tune: columns, knobs, limits and guardrails."""
