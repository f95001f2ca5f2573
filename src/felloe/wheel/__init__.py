from felloe.wheel.name import WheelName

__all__ = ["WheelName"]
