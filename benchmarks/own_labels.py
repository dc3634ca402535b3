"""Five minutes of `train` on a user's labels, against a random forest and against a U-Net."""

import os

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from affine import Affine
from harness import EXAMPLES, RSSEG, WORK, chosen, data, fresh, heading, peer, row, timed
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier

from rsseg_cli import evaluate, export, predict

MINUTES = float(os.environ.get("MINUTES", 5))
SCENE = os.environ.get("SCENE", "maryland_2")  # Settings are tried on maryland_1, and this one is reported.
POLYGONS = 50
FOUR = np.array([255, 2, 3, 4, 4, 1, 1] + [255] * 249, "uint8")  # as in examples/four_classes.csv
DUBAI = "code,name,ref\n1,building,#3c1098\n2,land,#8429f6\n3,road,#6ec1e4\n4,vegetation,#fedd3a\n5,water,#e2a929\n"


def saved(name, values, transform, crs):
    shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
    with rasterio.open(fresh(name), "w", "GTiff", dtype=values.dtype, transform=transform, crs=crs, **shape) as out:
        out.write(values)
    return WORK / name


def drawn(truth, largest):
    """Squares that each lie inside one class, dealt to the classes in turn, as an analyst would draw them."""
    rng, free, squares = np.random.default_rng(0), np.ones(truth.shape, bool), []
    codes = [code for code in np.unique(truth) if code != 255]
    for code in np.resize(codes, POLYGONS):
        depth = ndimage.distance_transform_cdt(np.pad((truth == code) & free, 1))[1:-1, 1:-1]
        if depth.any():
            candidates = np.argwhere(depth >= min(depth.max(), max(1, largest // 3)))
            r, c = rng.choice(candidates)
            radius = min(largest, depth[r, c]) - 1
            squares.append((r - radius, c - radius, r + radius + 1, c + radius + 1, code))
            free[max(0, r - 2 * largest) : r + 2 * largest, max(0, c - 2 * largest) : c + 2 * largest] = False
    return np.array(squares)


def polygons():
    heading("pixel", "labelled pixels", "random forest", "rsseg", "gain", "seconds")
    with (
        rasterio.open(EXAMPLES / f"{SCENE}.tif") as source,
        rasterio.open(EXAMPLES / f"{SCENE}_reference.tif") as labels,
    ):
        fine, known, crs = source.read()[:, :1020, :1020], FOUR[labels.read(1)[:1020, :1020]], source.crs
    for size, largest in [(1, 9), (10, 2)]:
        side, transform = 1020 // size, source.transform * Affine.scale(size)
        image = fine.reshape(4, side, size, side, size).mean((2, 4)).round().astype("uint8")
        votes = [(known == code).reshape(side, size, side, size).sum((1, 3)) for code in (1, 2, 3, 4)]
        truth, taught = (np.argmax(votes, 0) + 1).astype("uint8"), np.zeros((side, side), "uint8")
        squares = drawn(truth, largest)
        for top, left, bottom, right, code in squares:
            taught[top:bottom, left:right] = code
        shapes = shapely.box(
            *(transform * (squares[:, 1], squares[:, 2])), *(transform * (squares[:, 3], squares[:, 0]))
        )
        pyogrio.raw.write(
            layer := fresh("drawn.gpkg"),
            shapely.to_wkb(shapes),
            [squares[:, 4]],
            ["class"],
            geometry_type="Polygon",
            crs=crs.to_wkt(),
        )
        scene = saved("scene.tif", image, transform, crs)
        unseen = saved("unseen.tif", np.where(taught, 255, truth)[None].astype("uint8"), transform, crs)

        forest = RandomForestClassifier(200, n_jobs=-1, random_state=0).fit(image[:, taught > 0].T, taught[taught > 0])
        theirs = evaluate(
            saved("forest.tif", forest.predict(image.reshape(4, -1).T).reshape(1, side, side), transform, crs), unseen
        )
        run = timed(
            *RSSEG,
            "train",
            scene,
            layer,
            "--field",
            "class",
            "--minutes",
            MINUTES,
            "-o",
            model := fresh("mine.safetensors"),
        )
        ours = evaluate(predict(scene, fresh("mine.tif"), model=model), unseen)
        scores = (theirs["miou"], ours["miou"], ours["miou"] - theirs["miou"])
        row(f"{size} m", np.count_nonzero(taught), *(f"{100 * score:.1f}" for score in scores), f"{run.seconds:.0f}")


def dubai():
    """Tiles 1 to 6 train and 7 and 8 test. Both start from ImageNet; the U-Net has four times as long."""
    folder, table = fresh("dubai"), fresh("dubai.csv")
    table.write_text(DUBAI)
    for path in (path for kind in ("images", "labels") for path in data(f"dubai/{kind}").iterdir()):
        link = folder / ("test" if path.name[4] in "78" else "train") / path.parent.name / path.name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path.resolve())
    options = ["--classes", table, "--init", "imagenet", "--minutes", MINUTES]
    timed(
        *RSSEG,
        "train",
        folder / "train/images",
        folder / "train/labels",
        *options,
        "-o",
        model := fresh("dubai.safetensors"),
    )
    predict(folder / "test/images", f"{folder}/rsseg/", model=model)
    heading("trained by", "minutes", "mIoU on tiles 7 and 8")
    row("rsseg", MINUTES, f"{100 * evaluate(folder / 'rsseg', folder / 'test/labels', classes=table)['miou']:.1f}")
    for path in (folder / "train/labels").iterdir():
        export(path, folder / "train/codes" / f"{path.stem}.tif", classes=table)
    timed(*peer("unet.py"), folder, 4 * MINUTES)
    row("U-Net", 4 * MINUTES, f"{100 * evaluate(folder / 'unet', folder / 'test/labels', classes=table)['miou']:.1f}")


if __name__ == "__main__":
    chosen({"polygons": polygons, "dubai": dubai})
