"""`predict` against its peers, and its memory and overheads. Whole processes, file to file, at native resolution."""

import os
import subprocess
import sys
import time

import numpy as np
import rasterio
from harness import RSSEG, chosen, fresh, heading, peer, row, scene, seconds, timed

import rsseg_cli
from rsseg_cli.modelfile import catalogue

SIDES = [int(side) for side in os.environ.get("SIDES", "1024 3000 6000").split()]


def ours(source, model, *options, output="ours.tif"):
    folder = "/" * (not output.endswith(".tif"))
    return timed(
        *RSSEG,
        "predict",
        source,
        "--model",
        model,
        "--res",
        "native",
        "--device",
        "cpu",
        *options,
        "-o",
        f"{fresh(output)}{folder}",
        "--overwrite",
    )


def theirs(tool, model, source, *options):
    return timed(*peer("sliding.py"), tool, model, source, fresh("theirs.tif"), *options)


def peers():
    card = catalogue.load("cfenet").card
    matched = ["--window", card.window, "--overlap", card.overlap / card.window]
    same = ["--window", card.window, "--overlap", card.overlap]
    for warm in (["cfenet"], ["cfenet", "--precision", "fp32"], ["cfenet-lite"]):
        ours(scene(256), *warm)
        ours(scene(1024), *warm, "--window", catalogue.load(warm[0]).card.window)
    for tool in ("monai", "geoai"):
        theirs(tool, "unet", scene(256))
    for side in SIDES:
        source = scene(side)
        monai = theirs("monai", "cfenet", source, *matched)
        expected = rasterio.open(fresh("ours.tif").with_name("theirs.tif")).read(1)
        last = theirs("monai", "cfenet", source, *matched, "--channels-last")
        unets = {tool: theirs(tool, "unet", source) for tool in ("monai", "geoai")}
        heading(
            f"{side}²",
            "time, memory",
            "× MONAI, same network",
            "× that with channels_last",
            "× faster U-Net",
            "pixels as MONAI's",
        )
        for name, run in [
            ("MONAI, cfenet", monai),
            ("the same, channels_last", last),
            *((f"{tool}, U-Net", run) for tool, run in unets.items()),
        ]:
            row(name, run, "", "", "", "")
        for name, options in [
            ("cfenet, matched, fp32", ["cfenet", *same, "--precision", "fp32"]),
            ("cfenet, matched", ["cfenet", *same]),
            ("cfenet", ["cfenet"]),
            ("cfenet-lite", ["cfenet-lite"]),
        ]:
            run = ours(source, *options)
            agreement = (rasterio.open(fresh("theirs.tif").with_name("ours.tif")).read(1) == expected).mean()
            row(
                name,
                run,
                *(f"{other.seconds / run.seconds:.1f}" for other in (monai, last, min(unets.values()))),
                f"{agreement:.1%}",
            )


def share():
    """How much of a large run the network's lanes are busy for. The function is timed, as a script would call it."""
    from rsseg_cli.devices import cores
    from rsseg_cli.inference.compiled import Lane

    forward, spent = Lane.forward, []

    def watched(lane, x):
        began = time.perf_counter()
        logits = forward(lane, x)
        spent.append(time.perf_counter() - began)
        return logits

    heading("model", "scene", "seconds in the function", "share in the network")
    for model, side in [("cfenet", 6000), ("cfenet-lite", 19000)]:
        source, Lane.forward = scene(side), watched
        spent.clear()
        whole = seconds(rsseg_cli.predict, source, fresh("ours.tif"), model=model, res="native", device="cpu")
        row(model, f"{side}²", f"{whole:.1f}", f"{sum(spent) / cores() / whole:.0%}")


def memory():
    heading("run", "36 Mpx", "360 Mpx")
    for model in ("cfenet", "cfenet-lite"):
        row(model, *(ours(scene(side), model) for side in (6000, 19000)))
    extras = ["--tta", "flip", "--probabilities"]
    strips = [ours(scene(2000, width), "cfenet-lite", *extras) for width in (18000, 180000)]
    row("cfenet-lite, flips and probabilities, 2,000 high", *strips)
    fresh("ours_probabilities.tif")


def overheads():
    def best(function):
        return np.median([function().seconds for _ in range(5)])

    heading("run", "seconds")
    row("import torch", f"{best(lambda: timed(sys.executable, '-c', 'import torch')):.2f}")
    row("one 1,024² tile, cfenet-lite", f"{best(lambda: ours(scene(1024), 'cfenet-lite')):.2f}")
    row("rsseg --help", f"{best(lambda: timed(*RSSEG, '--help')):.2f}")
    os.environ["RSSEG_CACHE"] = str(fresh("cache"))
    row("one 1,024² tile, cfenet, first run on a machine", f"{ours(scene(1024), 'cfenet').seconds:.2f}")
    del os.environ["RSSEG_CACHE"]
    subprocess.run(
        [*RSSEG, "tile", scene(8192), "--size", "256", "-o", tiles := fresh("tiles")], check=True, capture_output=True
    )
    for model in ("cfenet-lite", "cfenet"):
        whole, parts = ours(scene(8192), model).seconds, ours(tiles, model, output="maps").seconds
        row(f"1,024 tiles of 256², {model}", f"{parts:.1f}, {parts / whole:.2f} times the one scene's {whole:.1f}")


def cluster():
    """Two workers, each held to one core, against a local run on both."""
    address, source = "tcp://127.0.0.1:18786", scene(8192)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    dask = [sys.executable, "-m", "dask"]
    local = ours(source, "cfenet")
    daemons = [
        subprocess.Popen(
            [
                *dask,
                "scheduler",
                "--host",
                "127.0.0.1",
                "--port",
                "18786",
                "--dashboard-address",
                "127.0.0.1:0",
                "--no-dashboard",
            ],
            **quiet,
        )
    ]
    try:
        for core in sorted(os.sched_getaffinity(0)):
            worker = [
                "worker",
                address,
                "--host",
                "127.0.0.1",
                "--nthreads",
                "1",
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
            ]
            daemons.append(subprocess.Popen(["taskset", "-c", str(core), *dask, *worker], **quiet))
        time.sleep(5)
        ours(scene(1024), "cfenet", "--scheduler", address)
        spread = ours(source, "cfenet", "--scheduler", address)
    finally:
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()
    heading("8,192², cfenet", "local", "cluster", "overhead")
    row("", f"{local.seconds:.1f} s", f"{spread.seconds:.1f} s", f"{spread.seconds / local.seconds - 1:.0%}")


if __name__ == "__main__":
    chosen({part.__name__: part for part in (peers, share, memory, overheads, cluster)})
