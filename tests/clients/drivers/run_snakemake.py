"""A workflow of two steps is made, a failing rule is reported, and an interrupt deletes a job."""

import signal
import subprocess

from common import FOREVER, HERE, VARIANT, eventually

(HERE / "Snakefile").write_text(f"""
rule first:
    output: "first"
    shell: "echo $PBS_JOBID > {{output}}"
rule second:
    input: "first"
    output: "second"
    shell: "(cat {{input}}; echo $PBS_JOBID) > {{output}}"
rule bad:
    output: "bad"
    shell: "exit 3"
rule long:
    output: "long"
    shell: "touch started; {FOREVER}"
""")
SNAKEMAKE = ["snakemake", "--jobs=2", f"--executor={VARIANT}"]
SNAKEMAKE += ["--cluster-generic-submit-cmd=qsub", "--cluster-generic-cancel-cmd=qdel"]

made = subprocess.run(
    [*SNAKEMAKE, "--keep-going", "second", "bad"], stderr=subprocess.PIPE, text=True, check=False
)
assert made.returncode == 1, made.stderr
assert "Error in rule bad" in made.stderr, made.stderr
assert len(set((HERE / "second").read_text().split())) == 2

with subprocess.Popen([*SNAKEMAKE, "long"]) as interrupted:
    eventually((HERE / "started").exists)
    interrupted.send_signal(signal.SIGINT)
