"""Peer implementations, each with its best known fair settings. None of them calls a wenlei model."""
