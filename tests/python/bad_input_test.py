"""Bad input raises an exception that names the cause, and leaves the queue working."""

import pickle
import re
import types

import numpy as np
import pytest

import warpverbs as wv
from support import words

READ_ONLY = np.zeros(8)
READ_ONLY.flags.writeable = False

# Each is evaluated with the names of the fixture below.
CASES = [
    ("nic.register(np.zeros((4, 4)).T)", ValueError, "not contiguous"),
    ("nic.register(np.zeros(8)[::2])", ValueError, "not contiguous"),
    ("nic.register(np.zeros(8)[::-1])", ValueError, "not contiguous"),
    ("nic.register(READ_ONLY)", ValueError, "read-only"),
    ("nic.register(b'constant')", ValueError, "read-only"),
    ("nic.register(np.array([None]))", ValueError, "Python objects"),
    ("nic.register([1, 2])", TypeError, "not list"),
    ("nic.register(None)", TypeError, "not NoneType"),
    ("nic.register(data, 'all')", ValueError, "Access flags"),
    ("nic.register(data, domain=5)", wv.Error, "no protection domain 5"),
    ("queue.write(remote, data[::2])", ValueError, "not contiguous"),
    ("queue.write(remote, np.zeros(257, np.uint8))", ValueError, "not registered"),
    ("queue.write(remote.span(1), local)", ValueError, "512 bytes do not fit in a target of 511"),
    ("queue.write(remote, bytes(257))", ValueError, "not registered"),
    ("queue.write(remote, np.array([None]))", ValueError, "Python objects"),
    ("queue.write(remote, None)", TypeError, "not NoneType"),
    ("queue.write(remote, [[local]])", TypeError, "not list"),
    ("queue.write(remote, wv.Span.__new__(wv.Span))", TypeError, "not Span"),
    ("queue.write(wv.RemoteSpan.__new__(wv.RemoteSpan), local)", TypeError, "must be a RemoteSpan"),
    ("queue.read(b'constant', remote.span(0, 8))", ValueError, "read-only"),
    ("queue.write(local, local)", TypeError, "must be a RemoteSpan"),
    ("queue.write(remote, foreign)", ValueError, "another Nic"),
    ("queue.write(remote, [local.span(0, 1)] * 17)", ValueError, "at most 16"),
    ("queue.write(remote, local, immediate=2**32)", ValueError, "immediate must be from 0"),
    ("queue.write(remote, local, then_add=remote)", TypeError, "a pair"),
    ("queue.write(remote, local, then_add=(local, 1))", TypeError, "must be a RemoteSpan"),
    ("queue.write(remote, local, then_add=(remote, -1))", ValueError, "not -1"),
    ("queue.write(remote, local, then_add=(remote, 1.5))", TypeError, "must be an integer"),
    ("queue.write(remote, local, then_add=(remote.span(4), 1))", ValueError, "aligned"),
    ("queue.write(remote, local, then_add=(remote.span(0, 4), 1))", ValueError, "needs 8 bytes"),
    ("queue.signal(then_add=(remote, 1), then_set=(remote, 1))", ValueError, "not both"),
    ("queue.signal()", ValueError, "needs then_add or then_set"),
    ("queue.read(constant, remote.span(0, 8))", ValueError, "read-only"),
    ("queue.read(READ_ONLY, remote.span(0, 8))", ValueError, "read-only"),
    ("queue.read(np.zeros(1), remote.span(0, 8))", ValueError, "not registered"),
    ("queue.read(local.span(1), remote)", ValueError, "out of bounds"),
    ("queue.read(local, wv.RemoteSpan(0, 2**31 + 1, 0))", ValueError, "at most 2 GiB"),
    ("queue.receive(constant)", ValueError, "read-only"),
    ("queue.fetch_add(remote.span(1), 1)", ValueError, "aligned"),
    ("queue.fetch_add(remote, 2**64)", ValueError, "atomic's value"),
    ("queue.fetch_add(remote, 1, out=local.span(0, 4))", ValueError, "out of bounds"),
    ("queue.wait_signal(local.span(1), 1)", ValueError, "aligned"),
    ("queue.wait_signal(local.span(508), 1)", ValueError, "needs 8 bytes"),
    ("queue.wait_all(-1)", ValueError, "cannot be -1"),
    ("queue.wait_all(float('nan'))", ValueError, "cannot be nan"),
    ("queue.wait_all('soon')", ValueError, "not a time"),
    ("queue.wait_all([])", TypeError, "not list"),
    ("queue.connect(queue.address)", wv.Error, "already connected"),
    ("queue.after(foreign_counter, 1).send(b'')", ValueError, "another Nic"),
    ("nic.create_queue().connect(b'\\xff\\x00junk')", ValueError, "address"),
    ("nic.create_queue().send(b'')", wv.Error, "not_connected"),
    ("nic.create_queue(depth=65537)", ValueError, "depth must be"),
    ("nic.create_queue(depth=0)", ValueError, "depth must be"),
    ("nic.create_queue(deep=1)", TypeError, "'deep' is no option"),
    ("nic.create_group(17)", ValueError, "1 to 16"),
    ("nic.create_group(2).connect(queue.address)", ValueError, "names 1 queues"),
    ("local.span(513)", IndexError, "offset 513 in a span of 512"),
    ("local.span(8, 2**64 - 1)", IndexError, "out of bounds"),
    ("local.span(-1)", ValueError, "not -1"),
    ("remote.span(500, 13)", IndexError, "nbytes 13"),
    ("wv.RemoteSpan.from_bytes(b'short')", ValueError, "24 bytes"),
    ("wv.RemoteSpan.from_bytes(b'\\xff' * 24)", ValueError, "24 bytes"),
    ("wv.Nic(lane=2)", ValueError, 'Did you mean "lanes"'),
    ("wv.Nic(lanes=17)", ValueError, "16"),
    ("wv.World(rank=2, size=2, root='127.0.0.1')", wv.Error, "no rank 2"),
    ("wv.World(rank='0', size=1)", ValueError, "rank cannot be '0'"),
    ("wv.World().connect(1)", IndexError, "no rank 1"),
    ("wv.World().expose(data).remote(-1)", IndexError, "no rank -1"),
    ("wv.World(world_size=1)", TypeError, "WARPVERBS_WORLD_SIZE is size"),
    ("wv.World().all_gather(np.array([None]))", ValueError, "Python objects"),
    ("wv.Collectives(nic, 'host')", TypeError, "world must be a World, not Nic"),
    ("wv.Sequence(queue)", TypeError, "nic must be a Nic, not Queue"),
    ("wv.QueueGroup([nic])", TypeError, "must be a Queue, not Nic"),
    ("wv.Storage().submit([('path', data, 0)])", TypeError, "must be a File, not str"),
    ("wv.Storage(piece_size=5)", wv.Error, "piece_size is 5"),
    ("queue.after(5)", TypeError, "counter must be a Counter, not int"),
    ("queue.wait_signal(data[0], 0)", ValueError, "such as x[0] is a copy"),
    ("nic.register(data, domain=-1)", ValueError, "domain must be"),
    ("nic.create_counter('gpu')", ValueError, "one of host, pinned"),
    ("nic.create_counter().wait(3, 0)", wv.TimeoutError, "at 0, and has not reached 3"),
    ("group.write(remote.span(1), local)", ValueError, "512 bytes do not fit in a target of 511"),
    ("group.write(remote, np.zeros(8))", ValueError, "not registered"),
    ("group.write(None, local)", TypeError, "not NoneType"),
    ("group.write_pages(remote, None, local, [0], page_bytes=8)", TypeError, "not NoneType"),
    ("wv.Ticket()", TypeError, "constructor"),
    ("pickle.dumps(queue)", TypeError, "cannot be pickled"),
    ("pickle.dumps(local)", TypeError, "cannot be pickled"),
    ("group.write_pages(remote, [0], local, [0])", ValueError, "give page_bytes"),
    ("group.write_pages(remote, [0], local, [0], page_bytes=0)", ValueError, "1 or more"),
    ("group.write_pages(remote, [0], local, [8], page_bytes=64)", IndexError, "8 of the local"),
    ("group.read_pages(local, [0], remote, [-1], page_bytes=64)", IndexError, "-1 of the remote"),
    ("group.read_pages(local, [0], remote, [2**70], page_bytes=64)", IndexError, "out of bounds"),
    ("group.read_pages(local, [0, 1], remote, [0], page_bytes=64)", ValueError, "2 local pages"),
    ("group.read_pages(local, data, remote, data, page_bytes=64)", TypeError, "not float64"),
    ("group.read_pages(local, range(2**25), remote, [], page_bytes=1)", ValueError, "at most"),
    ("group.read_pages(constant, [0], remote, [0], page_bytes=8)", ValueError, "read-only"),
]


@pytest.fixture
def names(pair):
    data = np.zeros(64)
    foreign = pair.b.register(np.zeros(64))
    return types.SimpleNamespace(
        nic=pair.a,
        queue=pair.out,
        group=wv.QueueGroup([pair.out]),
        data=data,
        local=pair.a.register(data),
        constant=pair.a.register(READ_ONLY, wv.Access.REMOTE_READ),
        foreign=foreign,
        foreign_counter=pair.b.create_counter(),
        remote=foreign.remote(),
    )


@pytest.mark.parametrize(("call", "kind", "cause"), CASES, ids=[case[0] for case in CASES])
def test_it_is_refused_by_name(names, call, kind, cause):
    with pytest.raises(kind, match=re.escape(cause)):
        eval(call, {"np": np, "wv": wv, "pickle": pickle, "READ_ONLY": READ_ONLY, **vars(names)})
    names.queue.write(names.remote, names.local).wait()


def test_every_call_on_a_closed_object_says_so():
    world = wv.World()
    data = words(4)
    window, queue, group = world.expose(data), world.connect(0), world.connect_group(0, 2)
    counter, collectives = world.nic.create_counter(), wv.Collectives(world, "host")
    remote, part, deferred = window.remote(0), window.span(8), queue.after(counter, 1)
    ticket, receive = queue.write(remote, part), queue.receive()
    world.close()
    calls = [
        *[world.barrier, world.connect_all, world.nic.info, world.nic.create_queue],
        *[world.nic.create_counter, world.nic.counters, world.nic.wait_reports],
        *[window.remote, window.span, part.remote, part.device_handle, ticket.wait, ticket.done],
        *[receive.wait, queue.wait_all, queue.on, queue.check, queue.info, queue.device_handle],
        *[queue.receive, counter.add, counter.remote, collectives.barrier, group.on, group.check],
        lambda: world.expose(data),
        lambda: world.all_gather(b""),
        lambda: wv.Sequence(world.nic),
        lambda: wv.Collectives(world, "host"),
        lambda: queue.address,
        lambda: queue.write(remote, part),
        lambda: queue.write(remote, data),
        lambda: deferred.send(b""),
        lambda: group.write_pages(remote, [0], window, [0]),
    ]
    for call in calls:
        with pytest.raises(wv.ClosedError, match="is closed"):
            call()
    for closable in (world, world.nic, window, queue, group, counter, collectives):
        assert closable.closed
        closable.close()
    assert queue.status == counter.status == "closed"


def test_a_span_of_a_closed_region_is_refused_and_the_queue_works_on(pair):
    source, target = pair.a.register(words()), pair.b.register(words())
    part = source.span()
    source.close()
    with pytest.raises(wv.ClosedError, match="Region is closed"):
        pair.out.write(target.remote(), part)
    pair.out.write(target.remote(), b"fine").wait()
