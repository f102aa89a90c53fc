"""`warpverbs perf --listen` and `--connect`."""

import signal
import socket
import subprocess

from support import ProgramTest, main

# The second measurement would run for minutes, so the progress line of the first shows that a test
# is under way.
LONG = "write-bw --size 1,1M --batch 1 --iterations 200000"


class TwoProcesses(ProgramTest):
    def start_long_test(self, **changes: str) -> tuple[subprocess.Popen[str], ...]:
        listener, address = self.listen(**changes)
        initiator = self.start(
            ["warpverbs", "perf", *LONG.split(), "--connect", address], **changes
        )
        self.next_error_line(initiator, r"^\[1/2\]")
        return listener, initiator

    def test_the_connecting_end_chooses_the_test_and_both_report_it(self) -> None:
        listener, address = self.listen("--json", "--size", "7")
        rows = self.verified(f"send-bw --size 999 --queues 2 --iterations 2 --connect {address}", 1)
        self.assertEqual((rows[0]["size"], rows[0]["queues"]), (999, 2))
        self.assertEqual(self.results_of(self.finish(listener))[0]["mops"], rows[0]["mops"])

    def test_a_ping_pong_is_verified_across_processes(self) -> None:
        listener, address = self.listen()
        self.verified(f"write-lat --size 8,33 --iterations 10 --connect {address}", 2)
        self.assertIn("one way; data verified", self.output_of(self.finish(listener)))

    def test_a_listener_without_an_address_stays_on_loopback(self) -> None:
        listener = self.start(["warpverbs", "perf", "--listen"])
        self.assertIn("loopback", self.next_error_line(listener, r"listening.*")[0])

    def test_connecting_to_nobody_names_the_address(self) -> None:
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            port = str(unused.getsockname()[1])
            flags = f"write-bw --from cpu --connect 127.0.0.1:{port}"
            done = self.warpverbs("perf", *flags.split(), WARPVERBS_JOIN_TIMEOUT="200ms")
        self.assert_refused(done, "127.0.0.1", port)

    def test_ctrl_c_ends_a_run_and_the_other_end_then_fails_by_itself(self) -> None:
        listener, initiator = self.start_long_test(WARPVERBS_PEER_TIMEOUT="3s")
        initiator.send_signal(signal.SIGINT)
        self.assertEqual(self.finish(initiator).returncode, -signal.SIGINT)
        done = self.finish(listener)
        self.assertEqual((done.returncode, done.stdout), (1, ""))
        self.assertIn("warpverbs: ", done.stderr)


if __name__ == "__main__":
    # A shell that starts tests in the background ignores SIGINT, which children would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    main()
