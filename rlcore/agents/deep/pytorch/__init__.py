"""The torch learner."""
