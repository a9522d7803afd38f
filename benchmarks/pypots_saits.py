"""Fills a table with PyPOTS's SAITS. gaps.py runs this with the Python that has PyPOTS.

pypots_saits.py TABLE.npy RESULT.npz CPU_SECONDS THREADS
"""

import sys
import time

import numpy as np
import pypots
import torch
from pypots.imputation import SAITS

WINDOW = 48

table, result, seconds, threads = sys.argv[1:]
torch.set_num_threads(int(threads))
torch.manual_seed(0)
np.random.seed(0)  # noqa: NPY002 PyPOTS draws its masks from the global state.
values = np.load(table)
mean, deviation = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
starts = np.append(np.arange(0, len(values) - WINDOW, WINDOW // 4), len(values) - WINDOW)
steps = starts[:, None] + np.arange(WINDOW)
windows = {"X": ((values - mean) / deviation)[steps].astype(np.float32)}
sizes = {"n_layers": 1, "d_model": 64, "n_heads": 4, "d_k": 16, "d_v": 16, "d_ffn": 128}
model = SAITS(WINDOW, values.shape[1], **sizes, epochs=1, device="cpu", verbose=False)

start_time, epochs = time.process_time(), 0
while time.process_time() - start_time < float(seconds):
    model.fit(windows)
    epochs += 1
total = np.zeros_like(values)
np.add.at(total, steps, model.impute(windows))
filled = mean + deviation * total / np.bincount(steps.ravel())[:, None]
name = f"PyPOTS {pypots.__version__} SAITS, {epochs} epochs"
np.savez(result, filled=filled, cpu=time.process_time() - start_time, name=name)
