"""`warpverbs serve`, and the storage tests of `warpverbs perf`."""

import os
import random
import resource
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from support import CONTRACT_FIELDS, ProgramTest, main

SMALL = "--memory host --file-size 256k --iterations 1"
REFUSED = {
    "serve": "name the files",
    "serve /nonexistent/file": "No such file",
    "serve --writable=false /etc/passwd": "takes no value",
    "perf storage-reed": "storage-read, storage-write",
    "perf write-bw --direct": "apply only to storage-read",
    "perf storage-read --depth 4": "do not apply",
    "perf storage-read --route fast": "auto, cufile, io_uring, threads",
    "perf storage-read --queues 2": "only with --target",
    "perf storage-read --from kernel": "need a usable GPU",
    f"perf storage-read {SMALL} --size 1M": "makes 0 requests",
    f"perf storage-write {SMALL} --target 127.0.0.1": "a file of its own",
}


class Storage(ProgramTest):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.file = self.folder / 'a "file", with $(words)'
        self.contents = os.urandom(300_001)
        self.file.write_bytes(self.contents)

    def serve(self, *flags: str) -> tuple[subprocess.Popen[str], str]:
        address = f"127.{random.randint(1, 63)}.{random.randrange(256)}.{random.randrange(256)}"
        server = self.start(["warpverbs", "serve", "--listen", address, *flags, str(self.file)])
        self.next_error_line(server, "serving .* read-only")
        return server, address

    def test_each_test_verifies_its_data_and_leaves_no_file(self) -> None:
        for flags, route in {
            "storage-read --route Threads --size 4097,64KiB": "threads",
            "storage-write --route threads --direct --size 4097,64KiB": "threads",
            "storage-random --target self --queues 1,2": "nvme_of",
        }.items():
            with self.subTest(flags):
                rows = self.verified(f"{flags} {SMALL}", 2, TMPDIR=str(self.folder))
                self.assertEqual(list(rows[0])[: len(CONTRACT_FIELDS)], CONTRACT_FIELDS)
                self.assertEqual({row["path"] for row in rows}, {route})
                self.assertEqual(list(self.folder.iterdir()), [self.file])

    def test_an_interrupted_test_leaves_no_file(self) -> None:
        self.file.unlink()
        flags = "storage-read --memory host --file-size 1M --size 1 --target self"  # A slow pass.
        reader = self.start(["warpverbs", "perf", *flags.split()], TMPDIR=str(self.folder))
        while reader.poll() is None and not any(f.stat().st_size for f in self.folder.iterdir()):
            time.sleep(0.005)
        reader.terminate()
        self.assertEqual(self.finish(reader).returncode, -signal.SIGTERM)
        self.assertEqual(list(self.folder.iterdir()), [])

    def test_a_users_file_is_read_and_never_written(self) -> None:
        flags = [*SMALL.split(), "--size", "4k", "--verify", "--file", str(self.file)]
        table = self.output_of(self.warpverbs("perf", "storage-read", *flags))
        self.assertIn("data verified", table)
        self.assert_refused(self.warpverbs("perf", "storage-write", *flags), "a file of its own")
        self.assertEqual(self.file.read_bytes(), self.contents)

    def test_serve_exports_a_file_to_another_process_until_it_is_told_to_stop(self) -> None:
        server, address = self.serve("--nqn", "nqn.a name")
        read = ["perf", "storage-read", *SMALL.split(), "--size", "5000", "--verify", "--json"]
        read += ["--target", address, "--nqn", "nqn.a name", "--file"]
        self.assertTrue(self.results_of(self.warpverbs(*read, str(self.file)))[0]["verified"])
        other = self.folder / "other"
        other.write_bytes(self.contents[:9999] + bytes([self.contents[9999] ^ 1]) + self.contents)
        self.assert_refused(self.warpverbs(*read, str(other)), "offset 5000", "differ")
        for each in (signal.SIGSTOP, signal.SIGINT, signal.SIGTERM, signal.SIGCONT):
            server.send_signal(each)  # The second to stop it must not prevent its flush.
        self.assertEqual(self.finish(server).returncode, 0)

    def test_serve_takes_more_files_than_the_soft_limit(self) -> None:
        usual = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.addCleanup(resource.setrlimit, resource.RLIMIT_NOFILE, usual)
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, usual[1]))
        self.serve(*[str(self.file)] * 64)

    def test_serve_lets_in_only_the_hosts_named(self) -> None:
        _, address = self.serve("--allow-host", "nqn.one", "--allow-host", "nqn.two")
        done = self.warpverbs("perf", "storage-read", *SMALL.split(), "--target", address)
        self.assert_refused(done, "does not let in")

    def test_a_target_that_is_killed_is_reported_lost(self) -> None:
        server, address = self.serve()
        flags = f"storage-read --memory host --size 4k --iterations 10000000 --target {address}"
        reader = self.start(["warpverbs", "perf", *flags.split()], WARPVERBS_PEER_TIMEOUT="2s")
        counters = Path(f"/proc/{server.pid}/io")

        def bytes_read() -> int:
            return int(counters.read_text().split()[1])

        before = bytes_read()
        while bytes_read() < before + 100_000 and reader.poll() is None:
            time.sleep(0.005)
        server.kill()
        self.assert_refused(self.finish(reader), "target_lost")

    def test_bad_flags_are_refused_in_one_line(self) -> None:
        for command, words in REFUSED.items():
            with self.subTest(command):
                self.assert_refused(self.warpverbs(*command.split()), words)


if __name__ == "__main__":
    main()
