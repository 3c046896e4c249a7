"""Frames between the processes of one user: codec, handshake, links, discovery and private paths.

This layer knows nothing of mail. Import the submodules: only `link`, `listener` and the streams load trio.
"""
