"""The groups of parameters that `t2tflow.params` puts together."""
