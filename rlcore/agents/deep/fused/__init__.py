"""The compiled CPU learner for multilayer networks."""
