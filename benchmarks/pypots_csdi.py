"""Times 100 paths of PyPOTS's CSDI. samplers.py runs this with the Python that has PyPOTS."""

import json
import sys
import time

import numpy as np
import pypots
import torch
from pypots.forecasting import CSDI

sizes = json.loads(sys.argv[1])
torch.set_num_threads(int(sys.argv[2]))
model = CSDI(**sizes, device="cpu", verbose=False)
window = {"X": np.random.default_rng(0).normal(size=(1, sizes["n_steps"], sizes["n_features"]))}
window["X_pred"] = np.zeros((1, sizes["n_pred_steps"], sizes["n_features"]))
with torch.no_grad():
    model.predict(window, n_sampling_times=1)
    cpu, wall = time.process_time(), time.perf_counter()
    model.predict(window, n_sampling_times=100)
result = {
    "cpu": time.process_time() - cpu,
    "wall": time.perf_counter() - wall,
    "version": pypots.__version__,
    "weights": sum(parameter.numel() for parameter in model.model.parameters()),
}
print(json.dumps(result))
