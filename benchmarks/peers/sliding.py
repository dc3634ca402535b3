"""A scene to a map by MONAI's sliding window or by geoai, as their documentation has it."""

import argparse

import numpy as np
import rasterio
import torch

parser = argparse.ArgumentParser()
parser.add_argument("tool", choices=["monai", "geoai"])
parser.add_argument("model", help="an rsseg model, or `unet` for a ResNet-18 U-Net with random weights")
parser.add_argument("scene")
parser.add_argument("output")
parser.add_argument("--window", type=int, default=512)
parser.add_argument("--overlap", type=float, default=0.25)
parser.add_argument("--batch", type=int, default=1)
parser.add_argument("--channels-last", action="store_true")
parser.add_argument("--device", default="cpu")
options = parser.parse_args()

mean, std = np.float32([0.45] * 4), np.float32([0.2] * 4)
if options.model == "unet":
    import segmentation_models_pytorch as smp

    network = smp.Unet("resnet18", encoder_weights=None, in_channels=4, classes=6).eval()
else:
    from rsseg_cli.modelfile import catalogue
    from rsseg_cli.modelfile.network import load_network

    model = catalogue.load(options.model)
    network = load_network(model)
    mean, std = np.float32([(channel.mean, channel.std) for channel in model.card.channels]).T
layout = torch.channels_last if options.channels_last else torch.contiguous_format
network = network.to(options.device, memory_format=layout)


def standardised(values):
    return (values.astype("float32") / 255 - mean[:, None, None]) / std[:, None, None]


if options.tool == "geoai":
    from geoai.inference import predict_geotiff

    predict_geotiff(
        network,
        options.scene,
        options.output,
        num_classes=6,
        output_dtype="uint8",
        output_nodata=255,
        preprocess_fn=standardised,
        postprocess_fn=lambda scores: scores.argmax(0) + 1,
        device=options.device,
        verbose=False,
    )
else:
    from monai.inferers import sliding_window_inference

    with rasterio.open(options.scene) as scene:
        image = torch.from_numpy(standardised(scene.read()))[None].to(options.device)
        profile = {"crs": scene.crs, "transform": scene.transform, "height": scene.height, "width": scene.width}
    with torch.inference_mode():
        logits = sliding_window_inference(
            image,
            options.window,
            options.batch,
            lambda x: network(x.contiguous(memory_format=layout)),
            options.overlap,
            "gaussian",
        )
        classes = (logits[0].max(0).indices + 1).byte().cpu().numpy()
    with rasterio.open(
        options.output, "w", "GTiff", count=1, dtype="uint8", tiled=True, compress="deflate", **profile
    ) as out:
        out.write(classes, 1)
