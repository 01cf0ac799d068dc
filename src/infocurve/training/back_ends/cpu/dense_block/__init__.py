"""The passes of a dense block's units: normalise, rectify, and then convolve or pool, in one sweep of memory.

Features lie in *planes*, (channels / lanes, pixels, lanes), so a unit reads only the channels that exist so
far, and appends its own in place. *Rows* are (pixels, channels). The arguments that most kernels share are:

- `norm`, (3, channels): the scale and shift that normalise a channel, and its mean.
- `moments`, (2, channels) in float64, to which the sums of x and x² of new channels are added.
- `by_x`, planes to which the gradient is added as if the batch's statistics were constants.
- `by_norm`, (2, channels), to which Σg and Σg·(x − mean) are added, where g is the gradient before the ReLU.
- `correction`, (2, channels): a channel's whole gradient is by_x + correction[0]·x + correction[1].

Channels are padded with 0 to whole planes. The products leave the memory idle, so they fetch what comes next.
"""
