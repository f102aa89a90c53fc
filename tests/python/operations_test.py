"""Every operation from the host."""

import copy
import datetime
import pickle

import numpy as np
import pytest

import warpverbs as wv
from support import HOUR, Pair, in_threads, random_bytes, words


@pytest.mark.parametrize("path", ["roce", "local"])
def test_a_write_and_a_read_move_exactly_their_bytes(path):
    with Pair(path=path) as pair:
        data, there, copied = random_bytes(300_001), np.zeros(400_000, np.uint8), random_bytes(99)
        source, target, _region = (
            pair.a.register(data),
            pair.b.register(there),
            pair.a.register(copied),
        )
        pair.out.write(target.remote().span(7), source).wait()
        assert np.array_equal(there[7:300_008], data)
        assert np.count_nonzero(there) == len(data)
        pair.out.read(copied, target.remote().span(107, 99)).wait()
        assert np.array_equal(copied, data[100:199])
        assert pair.out.info().path == path


def test_a_view_of_a_registered_array_names_its_bytes(pair):
    rows, there = np.arange(4000.0).reshape(4, 1000), np.zeros(1000)
    _rows, target = pair.a.register(rows), pair.b.register(there)
    pair.out.write(target.remote(), rows[2]).wait()
    assert np.array_equal(there, rows[2])


def test_short_unregistered_data_is_copied_before_the_post_returns(pair):
    there, data = bytearray(256), bytearray(b"x" * 256)
    target = pair.b.register(there)
    ticket = pair.out.send(data, immediate=7)
    data[:] = bytes(256)
    received = pair.back.receive(target).wait()
    ticket.wait()
    assert (there, received.nbytes, received.immediate) == (b"x" * 256, 256, 7)
    assert not received.was_write


def test_a_write_with_an_immediate_uses_up_a_receive(pair):
    target = pair.b.register(bytearray(8))
    receive = pair.back.receive()
    assert not receive.done()
    pair.out.write(target.remote(), b"abc", immediate=2**32 - 1).wait()
    received = receive.wait()
    assert (received.was_write, received.immediate, received.nbytes) == (True, 2**32 - 1, 3)
    assert receive.done()


def test_lists_gather_and_scatter(pair):
    data, there = random_bytes(5000), np.zeros(5000, np.uint8)
    source, _there = pair.a.register(data), pair.b.register(there)
    receive = pair.back.receive([there[4000:], there[:4000]])
    pair.out.send([source.span(3000), data[:3000]])
    assert receive.wait().immediate is None
    assert np.array_equal(np.roll(there, 1000), np.roll(data, 2000))


def test_atomics_give_the_old_value_and_take_negative_ones(pair):
    word, old = words(), words(3)
    remote, _old = pair.b.register(word), pair.a.register(old)
    pair.out.fetch_add(remote.remote(), 10)
    pair.out.fetch_add(remote.remote(), -13, out=old[0:1])
    pair.out.compare_swap(remote.remote(), 5, 99, out=old[1:2])
    pair.out.compare_swap(remote.remote(), -3, 2**64 - 2, out=old[2:], fenced=True)
    pair.out.wait_all()
    assert (word[0], *old) == (-2, 10, -3, -3)


def test_signals_add_and_set(pair):
    signals = words(2)
    region = pair.b.register(signals)
    first, second = region.remote(), region.remote().span(8)
    pair.out.signal(then_add=(first, 2))
    pair.out.signal(then_add=(first, np.int64(3)))
    pair.out.signal(then_set=(second, 9))
    pair.back.wait_signal(signals[1:], 9)
    assert list(signals) == [5, 9]


@pytest.mark.parametrize("timeout", [0, 0.002, "2 ms", datetime.timedelta(milliseconds=2)])
def test_a_wait_that_times_out_can_be_repeated(pair, timeout):
    ticket = pair.out.send(b"early")
    with pytest.raises(TimeoutError) as raised:
        ticket.wait(timeout)
    assert isinstance(raised.value, wv.Error)
    assert raised.value.status == "timeout"
    assert not ticket.done()
    pair.back.receive(pair.b.register(bytearray(8)))
    ticket.wait(float("inf"))


def test_a_dead_peer_is_named_and_the_failure_sticks(pair):
    out, back = pair.connect(peer_timeout="50ms")
    back.close()
    with pytest.raises(wv.Error, match="peer stopped answering") as raised:
        out.send(b"anyone?").wait()
    assert raised.value.status == out.status == "peer_dead"
    assert pickle.loads(pickle.dumps(raised.value)).status == "peer_dead"
    for call in (out.check, out.wait_all, lambda: out.send(b"")):
        with pytest.raises(wv.Error, match="peer_dead"):
            call()
    assert "peer_dead" in pair.a.wait_reports()[0]


def test_rights_and_domains_are_enforced_by_the_peer(pair):
    secret = pair.b.register(bytearray(8), domain=pair.b.create_domain())
    constant = pair.b.register(bytes(8), wv.Access.REMOTE_READ)
    for region in (secret, constant):
        out, _back = pair.connect()
        with pytest.raises(wv.Error, match="remote_access_error"):
            out.write(region.remote(), b"x").wait()


def test_a_remote_span_travels_as_bytes_or_a_pickle(pair):
    there = bytearray(4)
    region = pair.b.register(there)
    span = region.remote()
    forms = (
        wv.RemoteSpan.from_bytes(bytes(span)),
        pickle.loads(pickle.dumps(span)),
        copy.deepcopy(span),
        wv.RemoteSpan(span.address, span.nbytes, span.key),
    )
    for offset, form in enumerate(forms):
        pair.out.write(form.span(offset), b"!").wait()
    assert there == b"!!!!"


def test_threads_share_a_shallow_queue(pair):
    out, _back = pair.connect(depth=2)
    word = words()
    region = pair.b.register(word)
    in_threads(4, lambda _: [out.fetch_add(region.remote(), 1) for _ in range(200)])
    out.wait_all()
    assert word[0] == 800
    assert out.counters()["packets_sent"] >= 800
    assert pair.b.counters()["packets_received"] >= 800


def test_waits_and_posts_to_a_full_queue_let_other_threads_run():
    with Pair(timeout=HOUR) as pair:
        out, back = pair.connect(depth=1)
        inbox = pair.b.register(bytearray(8))
        sides = (
            lambda: [out.send(b"x" * size) for size in range(1, 6)] and out.wait_all(),
            lambda: [back.receive(inbox).wait().nbytes for _ in range(5)],
        )
        assert in_threads(2, lambda side: sides[side]())[1] == [1, 2, 3, 4, 5]


def test_deferred_work_starts_at_its_threshold(pair):
    there, data = bytearray(1000), bytearray(1000)
    go, sent, arrived = pair.a.create_counter(), pair.a.create_counter(), pair.b.create_counter()
    pair.back.after(None, completion=arrived).receive(pair.b.register(there))
    deferred = pair.out.after(go, 2, completion=sent)
    deferred.send(pair.a.register(data), then_add=(arrived.remote(), 10))
    pair.out.after(go, 3).send(b"never")
    go.add()
    data[:] = b"z" * 1000
    go.add()
    sent.wait(1)
    arrived.wait(11)
    assert (there, go.value, pair.out.cancel(go)) == (data, 2, 1)
    go.abort()
    assert go.status == "cancelled"
    with pytest.raises(wv.Error, match="cancelled"):
        go.wait(3)


def test_settings_are_taken_as_people_write_them(monkeypatch):
    monkeypatch.setenv("WARPVERBS_MTU", "512")
    with wv.Nic(lanes=3, timeout=datetime.timedelta(minutes=1), spin=1e-05, mtu=None) as nic:
        assert (nic.info().lanes, nic.info().mtu, nic.info().gpu) == (3, 512, None)
    with wv.Nic(lanes=" 1", path="RoCE", receive_buffer="1 MiB", address="lo", mtu=1024) as nic:
        assert (nic.info().lanes, nic.info().mtu, nic.info().ip) == (1, 1024, "127.0.0.1")


def test_remote_spans_are_values(nic):
    region = nic.register(words(2))
    assert len({region.remote(), wv.RemoteSpan.from_bytes(bytes(region.remote()))}) == 1
    assert region.remote() not in (region.remote().span(8), None)


def test_a_queue_says_why_memory_is_not_mapped(pair):
    assert "local path" in pair.out.why_not_mapped(pair.b.register(words()).remote())
