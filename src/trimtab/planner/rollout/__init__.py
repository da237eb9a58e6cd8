"""The maths of a rollout: exploring, drawing a trial, and judging it."""
