"""Local files reach no network and run no code; input past the limits is refused at once."""

import json
import pickle
import re
import resource
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file
from support import EXAMPLE, PLACE, RGBN, UTM, header, load, photo, run, save, save_shapes, square

from rsseg_cli import RssegError, info, predict
from rsseg_cli.labels.table import parse_table
from rsseg_cli.modelfile import store
from rsseg_cli.modelfile.store import Model
from rsseg_cli.raster import products, roles


@pytest.fixture
def server(monkeypatch):
    """Serves this folder on loopback, and lists the bytes sent for each request."""
    sent = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = Path(self.path.partition("?")[0][1:])
            data = path.read_bytes() if path.is_file() else b""
            span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            body = data[int(span[1]) : int(span[2]) + 1] if span else data
            self.send_response(404 if not data else 206 if span else 200)
            if span:
                self.send_header("Content-Range", f"bytes {span[1]}-{int(span[1]) + len(body) - 1}/{len(data)}")
            self.send_header("Content-Length", len(body))
            self.end_headers()
            sent.append(len(body) * (self.command == "GET"))
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}", sent
        httpd.shutdown()


def test_a_typed_url_is_streamed_by_windows_and_its_token_is_not_recorded(server, pixelwise):
    scene = save("in.tif", np.tile(photo(1024, 1024, 0, 0), (1, 3, 3)), names=RGBN, tiled=True)
    area = save_shapes("aoi.gpkg", [square(0, 0, 50, 50)])
    done = run("predict", f"{server[0]}/in.tif?token=secret", "--model", pixelwise, "--aoi", area, "-o", "out.tif")
    assert done.returncode == 0, done.stderr
    assert np.array_equal(load("out.tif"), load(predict(scene, "local.tif", model=pixelwise, aoi=area)[0]))
    assert 0 < sum(server[1]) < scene.stat().st_size / 2
    missing = run("info", f"{server[0]}/none.tif?token=secret")
    assert missing.returncode == 1 and "secret" not in done.stderr + missing.stderr + str(header("out.tif", "tags"))


def vrt(source, band=""):
    body = f'<SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename><SourceBand>1</SourceBand></SimpleSource>'
    return f'<VRTDataset rasterXSize="240" rasterYSize="200"><VRTRasterBand dataType="Byte" band="1"{band}>{body}</VRTRasterBand></VRTDataset>'


LURES = {
    "a remote source": lambda url: Path("x.tif").write_text(vrt(f"/vsicurl/{url}/in.tif")),
    "a plain URL": lambda url: Path("x.tif").write_text(vrt(f"{url}/in.tif")),
    "a nested VRT": lambda url: (
        Path("x.tif").write_text(vrt("y.vrt")),
        Path("y.vrt").write_text(vrt(f"{url}/in.tif")),
    ),
    "a map service": lambda url: Path("x.tif").write_text(
        f"<GDAL_WMTS><GetCapabilitiesUrl>{url}/in.tif</GetCapabilitiesUrl></GDAL_WMTS>"
    ),
    "a mask that is a VRT": lambda url: (
        save("x.tif", photo()),
        Path("x.tif.msk").write_text(vrt(f"/vsicurl/{url}/in.tif")),
    ),
    "a pixel function": lambda url: Path("x.tif").write_text(vrt("in.tif", ' subClass="VRTDerivedRasterBand"')),
}


@pytest.mark.parametrize("lure", LURES)
def test_a_local_raster_causes_no_request(server, lure):
    save("in.tif", photo())
    LURES[lure](server[0])
    done = run("mosaic", "x.tif", "-o", "out.tif")
    assert (done.returncode, server[1]) == (1, []) and re.search(r"x\.tif|y\.vrt", done.stderr)


def test_a_crs_given_as_a_link_causes_no_request(server):
    save("in.tif", photo()[0] % 3)
    Path("x.vrt").write_text(vrt("in.tif").replace("><", f"><SRS>{server[0]}/in.tif</SRS><", 1))
    Path("x.geojson").write_text(
        json.dumps(
            {
                "type": "FeatureCollection",
                "features": [],
                "crs": {"type": "link", "properties": {"href": f"{server[0]}/in.tif"}},
            }
        )
    )
    Path("x.gpkg").write_text(
        f"<OGRVRTDataSource><OGRVRTLayer name='a'><SrcDataSource>{server[0]}/in.tif</SrcDataSource></OGRVRTLayer></OGRVRTDataSource>"
    )
    run("info", "x.vrt")
    assert [run("evaluate", "in.tif", name).returncode for name in ("x.geojson", "x.gpkg")] == [1, 1]
    assert server[1] == []


def test_a_vrt_of_local_files_is_read():
    save("in.tif", photo())
    Path("x.vrt").write_text(vrt("in.tif"))
    assert info("x.vrt")["width"] == 240


@pytest.mark.parametrize(
    "profile",
    [
        {"width": 5_000_000},
        {"count": 600},
        {"width": 65_536, "height": 65_536, "tiled": True, "blockxsize": 16_384, "blockysize": 16_384, "count": 9},
    ],
    ids=["side", "bands", "block"],
)
def test_rasters_past_the_limits_are_refused_under_a_memory_cap(profile):
    profile = {"width": 16, "height": 16, "count": 3, "interleave": "band"} | profile
    rasterio.open("in.tif", "w", "GTiff", dtype="uint8", sparse_ok=True, transform=PLACE, crs=UTM, **profile).close()
    done = run(
        "indices", "in.tif", timeout=20, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    )
    assert done.returncode == 1 and "the limit is" in done.stderr


def test_a_pickle_is_never_loaded():
    class Trap:
        def __reduce__(self):
            return Path("sprung").touch, ()

    Path("model.pt").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(RssegError, match="not an rsseg model"):
        predict(EXAMPLE, model="model.pt")
    assert not Path("sprung").exists()


def with_card(model, **changes):
    metadata = Model.open(model).metadata
    save_file(
        load_file(model),
        "m.safetensors",
        metadata | {"rsseg/card": json.dumps(json.loads(metadata["rsseg/card"]) | changes)},
    )
    return "m.safetensors"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format": 2}, "Upgrade rsseg"),
        ({"window": 10**6}, "window"),
        ({"classes": []}, "classes"),
        ({"stride": 4}, "does not fit its card"),
        ({"resolution": [1, 0.5]}, "resolution"),
        ({"gmac": -1}, "gmac"),
    ],
)
def test_cards_are_validated(pixelwise, changes, cause):
    with pytest.raises(RssegError, match=cause):
        predict(save("in.tif", photo()), model=with_card(pixelwise, **changes))


def test_a_truncated_model_and_a_graph_with_external_data_are_refused(pixelwise):
    import onnx

    Path("cut.safetensors").write_bytes(pixelwise.read_bytes()[:-5])
    with pytest.raises(RssegError, match="truncated"):
        predict(EXAMPLE, model="cut.safetensors")
    weights, graph = Model.open(pixelwise).contents()
    parsed = onnx.load_from_string(graph)
    parsed.graph.initializer.add(name="x", data_location=1).external_data.add(key="location", value="other.bin")
    store.save(Path("m.safetensors"), Model.open(pixelwise).card, weights, parsed.SerializeToString(), {}, "")
    with pytest.raises(RssegError, match="external files"):
        predict(EXAMPLE, model="m.safetensors")


def soup(*words):
    return st.lists(st.sampled_from(words) | st.text(max_size=3), max_size=25).map("".join)


@given(soup("red", "nir", "B08", "b8a", ",", ";", " ", "-", "(", "nm", "alpha"))
def test_band_names_parse_or_are_refused(text):
    assert roles.recognise(text, sentinel=True) is None or re.fullmatch(
        r"[a-z0-9]+", roles.recognise(text, sentinel=True)
    )
    try:
        assert len(roles.parse(text, 3, "scene")) == 3
    except RssegError as error:
        assert "--bands" in str(error)


@given(soup("1", "2", "tree", ",", ";", "\n", '"', "#ff0000", "1.0", "\0", "-"))
def test_class_tables_parse_or_are_refused(text):
    try:
        assert all(
            category.name and category.rgb for category in parse_table(f"code,name,colour,ref\n{text}", "t.csv").legend
        )
    except RssegError as error:
        assert "t.csv" in str(error)


@given(st.sampled_from(["0", "-5", "1e999", "1e-320", ".", "", "10000"]))
def test_metadata_gives_a_usable_scale_or_is_refused(number):
    Path("MTD_MSIL2A.xml").write_text(f"<BOA_QUANTIFICATION_VALUE>{number}<")
    try:
        assert 0 < products.calibration("T_B04.tif", products.member("T_B04.tif"))[0] < np.inf
    except RssegError as error:
        assert "--scale" in str(error)


@given(
    st.sampled_from(
        ["channels", "classes", "window", "overlap", "resolution", "settings", "temperature", "scores", "about"]
    ),
    st.recursive(st.none() | st.integers() | st.floats() | st.text(max_size=3), st.lists, max_leaves=4),
)
def test_cards_open_or_are_refused(pixelwise, key, value):
    try:
        assert predict(
            save("in.tif", photo(9, 9)), "out.tif", model=with_card(pixelwise, **{key: value}), overwrite=True
        )
    except RssegError as error:
        assert "m.safetensors" in str(error) or "in.tif" in str(error)
