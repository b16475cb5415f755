"""`singular demo`: the real App, facing the simulator and a scripted agent."""
