"""UCX, and Open MPI over it, with no transport but the verbs ones."""

import subprocess
from pathlib import Path

from stock import StockTest, main

ONLY_VERBS = {"UCX_NET_DEVICES": "wv0:1", "UCX_TLS": "rc_verbs,ud_verbs,self"}


class Ucx(StockTest):
    def test_ucx_perftest(self) -> None:
        def check(case: str) -> None:
            client = f"ucx_perftest 127.0.0.1 -p {{port}} -n 50 -w 5 {case}"
            output = self.pair("ucx_perftest -p {port}", client, **ONLY_VERBS)
            self.assertRegex(output, r"Final: +50 ")

        cases = [
            "-d wv0:1 -x rc_verbs -t am_lat",
            "-d wv0:1 -x rc_verbs -t put_bw -D zcopy -s 65536",
            "-d wv0:1 -x rc_verbs -t get -D zcopy -s 4096",
            "-d wv0:1 -x rc_verbs -t fadd",
            "-d wv0:1 -x ud_verbs -t am_lat",
            "-d wv0:1 -x ud_verbs -t am_bw -D bcopy -s 1024",
            "-t tag_bw -s 262144",
        ]
        self.check_all(check, cases, 2)

    def test_open_mpi(self) -> None:
        program = self.home / "mpi_exchange"
        source = Path(__file__).with_name("mpi_exchange.c")
        subprocess.run(["mpicc.openmpi", source, "-o", program], check=True)
        output = self.start(
            "mpirun.openmpi -n 2 --allow-run-as-root --oversubscribe --bind-to none --mca pml ucx "
            f"--mca btl self --mca oob_tcp_if_include lo --mca plm isolated {program}",
            **ONLY_VERBS,
        ).finish()
        self.assertEqual(output.count("is right"), 2, output)


if __name__ == "__main__":
    main({"ucx_perftest": "ucx-utils", "mpicc.openmpi": "openmpi-bin libopenmpi-dev"})
