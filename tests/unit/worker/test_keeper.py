import os
import socket

from titancheck.worker import freshness, keeper


def test_only_the_same_user_is_trusted(monkeypatch):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert keeper._is_our_users(ours)
        monkeypatch.setattr(os, "getuid", lambda real=os.getuid(): real + 1)  # noqa: B008
        assert not keeper._is_our_users(ours)


def test_another_umask_is_another_circumstance():
    before, usual = freshness.circumstances(), os.umask(0o123)
    other = freshness.circumstances()
    os.umask(usual)
    assert before == freshness.circumstances() != other
