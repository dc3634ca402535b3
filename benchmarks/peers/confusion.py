"""Read a map and its reference, and call scikit-learn."""

import sys

import rasterio
from sklearn.metrics import confusion_matrix

prediction, reference = (rasterio.open(path).read(1).ravel() for path in sys.argv[1:])
print(confusion_matrix(reference, prediction))
