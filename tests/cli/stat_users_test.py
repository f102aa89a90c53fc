"""`warpverbs stat` between two users. It needs root, to act as `nobody`."""

import contextlib
import os
import pwd
import socket
import subprocess
import sys
from collections.abc import Iterator

from subject import SubjectTest, sockets_of
from support import main


@contextlib.contextmanager
def as_nobody() -> Iterator[None]:
    os.seteuid(pwd.getpwnam("nobody").pw_uid)
    try:
        yield
    finally:
        os.seteuid(0)


def first_bytes(name: str) -> bytes:
    with socket.socket(socket.AF_UNIX) as reader:
        reader.connect("\0" + name)
        return reader.recv(3)


class OtherUsers(SubjectTest):
    def stat_as_nobody(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [str(self.bin_dir / "warpverbs"), "stat", *arguments]
        try:
            return subprocess.run(
                command, user="nobody", capture_output=True, text=True, check=False
            )
        except PermissionError:
            self.skipTest("only root can read this build")

    def test_the_process_tells_another_user_nothing(self) -> None:
        name = sockets_of(self.subject().pid)[0]
        with as_nobody():
            self.assertEqual(first_bytes(name), b"")
        self.assertEqual(first_bytes(name), b"nic")

    def test_the_command_shows_each_user_only_their_own(self) -> None:
        roots = self.subject().pid
        self.assert_refused(self.stat_as_nobody(str(roots)), "belongs to user 0")
        nobodys = self.subject(user="nobody").pid
        listed = self.output_of(self.stat_as_nobody()).split()
        self.assertEqual((str(nobodys) in listed, str(roots) in listed), (True, False))
        self.assertIn(
            'name="left"', self.output_of(self.stat_as_nobody(str(nobodys), "--prometheus"))
        )
        self.assert_refused(self.warpverbs("stat", str(nobodys)), "belongs to user")

    def test_another_users_socket_under_the_processs_name_is_passed_over(self) -> None:
        pid = self.subject().pid
        with socket.socket(socket.AF_UNIX) as other:
            with as_nobody():
                other.bind(f"\0warpverbs/stat/1/{pid}/0")
                other.listen()
            self.assertEqual(len(self.report(pid)["nics"]), 2)

    def test_a_user_that_stands_for_all_unmapped_ones_is_told_so(self) -> None:
        unshare = ["unshare", "--map-user=nobody"]
        if subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode != 0:
            self.skipTest("this system does not let us make a user namespace")
        for words in ("stat $$", "perf write-bw --from cpu --path local"):
            with self.subTest(words):
                shell = ["sh", "-c", f'exec "$0" {words}', str(self.bin_dir / "warpverbs")]
                done = subprocess.run(
                    [*unshare, *shell], capture_output=True, text=True, check=False
                )
                self.assert_refused(done, "every unmapped user", "another ID")


if __name__ == "__main__":
    if os.getuid() != 0:
        print("SKIPPED: acting as another user needs root")
        sys.exit(77)
    main()
