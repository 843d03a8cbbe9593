"""Reinforcement learning for Keras 3 and TensorFlow 2.

Exports are lazy, so `import tfrl` loads neither TensorFlow nor Gymnasium.
"""

import lazy_loader

from tfrl.console import quiet_imports

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# A served policy needs neither TensorFlow nor the temporary file that catches its notes.
__getattr__ = quiet_imports(
    __getattr__, {n for n in __all__ if not n.endswith(("Policy", "Error"))}
)
