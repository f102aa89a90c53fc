"""`warpverbs stat`."""

import itertools
import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

from subject import SubjectTest, queues_of, sockets_of
from support import Row, main

ONCE = ("--interval", "10ms", "--count", "1")
BAD_FLAGS = {
    "banana": "PID",
    "0": "PID",
    "{pid} --interval soon": "250ms",
    "{pid} --interval 1ms": "10 ms",
    "{pid} --count 0": "--count",
    "{pid} --timeout 2d": "to 1 d",
    "{pid} --json --prometheus": "not both",
    "{pid} --prometheus --count 2": "--count",
    "--interval 1s": "need a PID",
    "{pid}": "has no warpverbs queue",
    "4194304": "there is no process",
}
LABEL = r'(\w+)="((?:[^"\\\n]|\\[\\"n])*)"'


class Stat(SubjectTest):
    def metrics(self, text: str) -> dict[str, list[tuple[dict[str, str], float]]]:
        """Parses Prometheus text strictly: a metric's lines follow its one TYPE, and differ."""
        found: dict[str, list[tuple[dict[str, str], float]]] = {}
        name = ""
        for line in text.splitlines():
            if kind := re.fullmatch(r"# TYPE (\w+) (counter|gauge)", line):
                name = kind[1]
                self.assertNotIn(name, found)
                found[name] = []
            elif not line.startswith("# HELP "):
                self.assertRegex(line, rf"^{name}\{{{LABEL}(,{LABEL})*\}} \S+$")
                labels = {k: re.sub(r"\\(.)", r"\1", v) for k, v in re.findall(LABEL, line)}
                self.assertNotIn(labels, [each for each, _ in found[name]])
                found[name].append((labels, float(line.split()[-1])))
        return found

    def test_every_form_has_the_programs_own_counts_and_none_of_its_keys(self) -> None:
        subject = self.subject(WARPVERBS_FAULTS="drop=5%")
        sent, resent = map(int, subject.tell("write").split())
        self.assertGreater(resent, 0)
        report = self.report(subject.pid)
        near, far = queues_of(report)
        self.assertEqual((near["name"], near["status"], far["name"]), ("left", "ok", "far end"))
        self.assertEqual(near["peer"], report["nics"][1]["address"])
        self.assertEqual(near["counters"]["bytes_sent"], sent)
        self.assertEqual(near["counters"]["retransmitted_packets"], resent)
        self.assertEqual(near["per_second"]["bytes_sent"], 0)

        table = self.stat(subject.pid, *ONCE)
        self.assertRegex(
            table, rf"(?m)^{near['number']:#08x} +roce +ok +\S+( +\S+){{4}} +{resent} .* left$"
        )
        text = self.stat(subject.pid, "--prometheus")
        labels, value = self.metrics(text)["warpverbs_queue_bytes_sent_total"][0]
        self.assertEqual((labels["name"], labels["pid"], value), ("left", str(subject.pid), sent))

        with socket.socket(socket.AF_UNIX) as reader:
            reader.connect("\0" + sockets_of(subject.pid)[0])
            with reader.makefile() as stream:
                everything = stream.read() + json.dumps(report) + table + text
        for key in map(int, subject.tell("keys").split()):
            self.assertNotRegex(everything, rf"\b({key}|(0x)?0*{key:x})\b")

    def test_repeated_reports_have_rates_that_match_their_totals(self) -> None:
        subject = self.subject()
        subject.tell("flood")
        subject.tell("churn")
        watcher = self.start(
            [
                "warpverbs",
                "stat",
                f" {subject.pid} ",
                "--json",
                "--interval=50 MS",
                "--timeout=1min",
            ]
        )
        assert watcher.stdout is not None
        moving = 0
        for before, after in itertools.pairwise(
            json.loads(line)["nics"][0] for line in watcher.stdout
        ):
            old, new = before["queues"][0], after["queues"][0]
            rise = new["counters"]["bytes_sent"] - old["counters"]["bytes_sent"]
            self.assertAlmostEqual(
                new["per_second"]["bytes_sent"] * after["seconds"], rise, delta=1
            )
            if (moving := moving + (rise > 0)) == 3:
                subject.process.kill()
        self.assertGreaterEqual(moving, 3)
        done = self.finish(watcher)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("has ended", done.stderr)

    def test_a_count_ends_the_reports_and_no_flag_means_one(self) -> None:
        pid = self.subject().pid
        self.assertEqual(
            len(self.stat(pid, "--json", "--interval", "10ms", "--count", "3").splitlines()), 3
        )
        self.assertEqual(len(self.stat(pid, "--json").splitlines()), 1)

    def test_stuck_threads_and_kernels_show_what_they_wait_for(self) -> None:
        subject = self.subject()
        subject.tell("wait")

        def all_three() -> list[Row]:
            nic = self.report(subject.pid)["nics"][0]
            waits: list[Row] = nic["queues"][0]["waits"] + nic["waits"]
            return waits if len(waits) == 3 else []

        waits = self.eventually(all_three)
        self.assertEqual(
            [(each["waiter"], each["kind"], each["wanted"], each["status"]) for each in waits],
            [
                ("cpu", "signal", 2**64 - 1, "pending"),
                ("kernel", "signal", 7, "pending"),
                ("cpu", "counter", 5, "pending"),
            ],
        )
        self.assertRegex(self.stat(subject.pid, *ONCE), r"cpu +counter +5 +2 .* pending")
        pending = self.metrics(self.stat(subject.pid, "--prometheus"))[
            "warpverbs_pending_wait_seconds"
        ]
        self.assertEqual([seconds > 0 for _, seconds in pending], [True] * 3)

    def test_names_stay_text(self) -> None:
        name = 'größe "a\\b"} 1\n\x1b[2J\x9b\u202e\t%41'
        pid = self.subject(name.encode() + b"\xff").pid
        shown = r'größe "a\b"} 1\x0a\x1b[2J\xc2\x9b\xe2\x80\xae\x09%41\xff'
        self.assertIn(f"  {shown}\n", self.stat(pid, *ONCE))
        labels, _ = self.metrics(self.stat(pid, "--prometheus"))["warpverbs_queue_ok"][0]
        self.assertEqual(labels["name"], shown)
        line = self.stat(pid, "--json", *ONCE)
        self.assertRegex(line, r"^[ -~]+\n$")
        self.assertEqual(queues_of(json.loads(line))[0]["name"], name + "\ufffd")

    def test_a_reader_that_stalls_holds_up_nothing(self) -> None:
        subject = self.subject()
        subject.tell("many")
        with socket.socket(socket.AF_UNIX) as stalled:
            stalled.connect("\0" + sockets_of(subject.pid)[0])
            self.assertEqual(stalled.recv(3), b"nic")
            subject.tell("write")
            queues = queues_of(self.report(subject.pid))
        self.assertEqual(len(queues), 1002)
        self.assertEqual((queues[1]["name"], queues[1]["status"]), ("%" * 256, "not_connected"))

    def test_a_stopped_process_times_out_and_answers_again_when_continued(self) -> None:
        subject = self.subject()
        os.kill(subject.pid, signal.SIGSTOP)
        os.waitpid(subject.pid, os.WUNTRACED)
        for _ in range(2):
            done = self.warpverbs("stat", str(subject.pid), "--timeout", "50ms")
            self.assert_refused(done, "50 ms", "stopped", f"kill -CONT {subject.pid}")
            for name in sockets_of(subject.pid) * 100:  # Readers that gave up fill the backlog.
                with socket.socket(
                    socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK
                ) as reader:
                    reader.connect_ex("\0" + name)
        os.kill(subject.pid, signal.SIGCONT)
        self.assertEqual(len(self.report(subject.pid)["nics"]), 2)

    def test_a_process_is_listed_until_it_is_killed_even_if_its_child_lives(self) -> None:
        def listed() -> dict[int, Row]:
            rows = json.loads(self.output_of(self.warpverbs("stat", "--json")))["processes"]
            return {row["pid"]: row for row in rows}

        subject = self.subject()
        child = int(subject.tell("fork"))
        self.assertEqual(listed()[subject.pid]["nic_count"], 2)
        self.assertRegex(
            self.output_of(self.warpverbs("stat")), rf"(?m)^ *{subject.pid} +2 +stat_subject$"
        )
        self.assertNotIn(child, listed())
        self.assertEqual(len(self.report(subject.pid)["nics"]), 2)
        subject.process.kill()
        subject.process.wait()
        os.kill(child, 0)
        self.assertEqual(sockets_of(subject.pid), [])
        self.assertNotIn(subject.pid, listed())

    def test_an_idle_process_sleeps_again_after_a_report(self) -> None:
        pid = self.subject().pid
        self.report(pid)
        tasks = [
            task
            for task in Path(f"/proc/{pid}/task").iterdir()
            if (task / "comm").read_text() in ("wv-stat\n", "wv-lane\n")
        ]
        self.assertEqual(len(tasks), 4)

        def sleeps() -> bool:
            def look() -> list[list[str]]:
                return [
                    re.findall(r"State:.*|switches:.*", (task / "status").read_text())
                    for task in tasks
                ]

            before = look()
            time.sleep(0.3)
            return look() == before and all("sleeping" in each[0] for each in before)

        self.eventually(sleeps)

    def test_in_namespaces_of_its_own_prometheus_covers_every_process(self) -> None:
        inside = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
        trial = [*inside, "ip", "link", "set", "lo", "up"]
        if subprocess.run(["env", *trial], capture_output=True, check=False).returncode != 0:
            self.skipTest("this system does not let us make namespaces")
        script = """ip link set lo up
            sleep 600 | "$0/stat_subject" a | { read -r _
            sleep 600 | "$0/stat_subject" b | { read -r _
            "$0/warpverbs" stat --prometheus --timeout 1min
            echo END; }; }"""
        shell = self.start(["/usr/bin/env", *inside, "sh", "-c", script, str(self.bin_dir)])
        assert shell.stdout is not None
        text = "".join(itertools.takewhile(lambda line: line != "END\n", shell.stdout))
        names = sorted(labels["name"] for labels, _ in self.metrics(text)["warpverbs_queue_ok"])
        self.assertEqual(names, ["a", "b", "far end", "far end"])

    def test_bad_flags_and_processes_are_refused_with_the_reason(self) -> None:
        for flags, words in BAD_FLAGS.items():
            with self.subTest(flags):
                self.assert_refused(
                    self.warpverbs("stat", *flags.format(pid=os.getpid()).split()), words
                )


if __name__ == "__main__":
    main()
