"""From trials to figures and findings. Pure: it launches nothing, and writes nothing.

`tables` and `comparison` import pandas. The rest does not, so that a verdict does not wait for it.
"""
