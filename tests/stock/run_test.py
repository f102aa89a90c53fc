"""`warpverbs run` itself, and the files that it shows for wv0."""

import shlex
import shutil
import signal
import subprocess

from stock import Program, StockTest, main

LIST_DEVICES = """
#include <infiniband/verbs.h>
#include <stdio.h>
int main(void) {
  struct ibv_device** list = ibv_get_device_list(NULL);
  puts(ibv_get_device_name(list[0]));
  ibv_free_device_list(list);
}
"""
RACE = """
#include <pthread.h>
#include <unistd.h>
int shared;
void* change(void* nothing) { ++shared; return nothing; }
int main(void) {
  pthread_t thread;
  pthread_create(&thread, 0, change, 0);
  usleep(100000);
  change(0);
  return pthread_join(thread, 0);
}
"""
KEEPS_DLERROR = """
#include <dlfcn.h>
#include <unistd.h>
int main(void) { return dlopen("no-such-library", RTLD_NOW) || access("/", F_OK) || !dlerror(); }
"""


class Run(StockTest):
    def compile(self, source: str, *flags: str) -> str:
        program = str(self.home / "program")
        command = ["gcc", "-xc", "-", "-o", program, *flags]
        if (
            subprocess.run(
                command, input=source.encode(), capture_output=True, check=False
            ).returncode
            != 0
        ):
            self.skipTest(f"gcc cannot build with {flags}")
        return program

    def assert_refused(self, program: Program, status: int, words: str) -> None:
        self.assertEqual(program.status(), status)
        self.assertIn(words, program.output())

    def test_ibv_devinfo_shows_an_active_roce_port(self) -> None:
        output = self.start("ibv_devinfo -v").finish()
        for expected in (r"hca_id:\s+wv0", "PORT_ACTIVE", r"link_layer:\s+Ethernet", "RoCE v2"):
            self.assertRegex(output, expected)

    def test_grandchildren_and_nested_runs_see_the_device(self) -> None:
        self.assertIn("wv0", self.start("sh -c 'sh -c ibv_devices; true'").finish())
        nested = self.start(f"{shlex.quote(str(self.tool))} run printenv LD_PRELOAD").finish()
        self.assertEqual(nested.count("librdmacm.so.1"), 1)

    def test_arguments_status_and_signals_pass_through(self) -> None:
        self.assertEqual(self.start("printf '%s|' --help -- ''").finish(), "--help|--||")
        self.assertEqual(self.start("sh -c 'exit 42'").status(), 42)
        sleeper = self.start("sh -c 'echo ready; exec sleep 100'")
        sleeper.wait_until(lambda: "ready" in sleeper.output())
        sleeper.process.send_signal(signal.SIGTERM)
        self.assertEqual(sleeper.status(), -signal.SIGTERM)

    def test_nccl_stages_unless_told_otherwise(self) -> None:
        ask = "printenv NCCL_NET_GDR_LEVEL"
        self.assertEqual(self.start(ask).finish(), "LOC\n")
        self.assertEqual(self.start(ask, NCCL_NET_GDR_LEVEL="SYS").finish(), "SYS\n")

    def test_nccl_does_not_look_for_gpu_initiated_networking(self) -> None:
        self.assertEqual(self.start("printenv NCCL_GIN_TYPE").finish(), "0\n")

    def test_a_program_built_with_address_sanitizer_runs(self) -> None:
        program = self.compile(LIST_DEVICES, "-fsanitize=address", "-libverbs")
        self.assertEqual(self.start(program).finish(), "wv0\n")

    def test_thread_sanitizer_reports_a_race_and_leaves_the_nic_alone(self) -> None:
        racer = self.start(self.compile(RACE, "-fsanitize=thread", "-pthread"))
        self.assert_refused(racer, 66, "data race")
        options = self.start("printenv TSAN_OPTIONS", TSAN_OPTIONS="verbosity=0").finish()
        self.assertEqual(options, "ignore_noninstrumented_modules=1:verbosity=0\n")

    def test_the_program_keeps_its_dlerror(self) -> None:
        self.start(self.compile(KEEPS_DLERROR)).finish()

    def test_what_cannot_work_is_explained(self) -> None:
        self.assert_refused(self.start("no-such-program"), 127, "not found in PATH")
        self.assert_refused(self.start("true", WARPVERBS_MTU="3"), 1, "WARPVERBS_MTU")
        static = self.compile("int main(void) {}", "-static")
        self.assert_refused(self.start(static), 126, "statically linked")

    def test_a_copy_works_from_any_folder_and_misses_its_libraries_aloud(self) -> None:
        copy = self.home / "a b:c"
        (copy / "bin").mkdir(parents=True)
        command = [str(shutil.copy(self.tool, copy / "bin")), "run", "ibv_devices"]
        self.assert_refused(self.start_plain(command), 1, "libibverbs.so.1 is missing")
        shutil.copytree(
            self.tool.parent.parent / "lib/warpverbs", copy / "lib/warpverbs", symlinks=True
        )
        self.assertIn("wv0", self.start_plain(command).finish())

    def test_sysfs_and_dev_have_the_device(self) -> None:
        script = """cd /; d=/sys/class/infiniband/wv0
            ls /sys/class/infiniband | grep -x wv0; ls $d/device/net
            cat $d/ports/1/gid_attrs/types/0; head -c 30 $d/ports/1/gids/0; echo
            test -c /dev/infiniband/uverbs-wv0 && ! test -e $d/ports/2"""
        self.assertEqual(
            self.start(f"sh -c {shlex.quote(script)}").finish().splitlines(),
            ["wv0", "lo", "RoCE v2", "0000:0000:0000:0000:0000:ffff:"],
        )


if __name__ == "__main__":
    main({"ibv_devinfo": "ibverbs-utils", "gcc": "gcc"})
