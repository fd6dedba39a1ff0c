from support.scene import scene

__all__ = ["scene"]
