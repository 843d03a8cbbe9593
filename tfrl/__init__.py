"""Reinforcement learning for Keras 3 and TensorFlow 2.

Exports are lazy, so `import tfrl` loads neither TensorFlow nor Gymnasium.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
